/* Every rank prints two lines through stdio, and then rank 0 crashes. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>

int main(int argc, char** argv) {
  int rank = 0;
  puts("before init");
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  puts("after init");
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0) raise(SIGKILL);
  MPI_Barrier(MPI_COMM_WORLD);
  return MPI_Finalize();
}
