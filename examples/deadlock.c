/* An MPI program with a planted deadlock, for docs/tutorial.md. Rank 0 adds up the others' numbers.
 *
 *   mpicc -g deadlock.c -o deadlock
 *   upmi start -n 4 --deadlock-timeout 3s ./deadlock */
#include <mpi.h>
#include <stdio.h>

static int collect(int size) {
  int total = 0;
  for (int from = 0; from < size; from++) {
    int part;
    MPI_Recv(&part, 1, MPI_INT, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    total += part;
  }
  return total;
}

int main(int argc, char** argv) {
  int rank;
  int size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);

  if (rank == 0) {
    printf("the total is %d\n", collect(size));
  } else {
    MPI_Send(&rank, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  return MPI_Finalize();
}
