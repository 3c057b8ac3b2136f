/* An ordinary MPI program, which knows nothing of upmi. The ranks share out an integral for pi.
 *
 *   mpicc pi.c -o pi
 *   upmi start -n 4 ./pi */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char** argv) {
  int rank;
  int size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);

  const int strips = 10000000;
  double mine = 0;
  for (int strip = rank; strip < strips; strip += size) {
    const double x = (strip + 0.5) / strips;
    mine += 4 / (1 + x * x) / strips;
  }
  double pi;
  MPI_Reduce(&mine, &pi, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
  if (rank == 0) printf("%d ranks make pi %.10f\n", size, pi);
  return MPI_Finalize();
}
