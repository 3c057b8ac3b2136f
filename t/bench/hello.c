/* The smallest real MPI program. It fails unless every rank joined one job of the given size. */
#include <mpi.h>
#include <stdlib.h>

int main(int argc, char** argv) {
  int size;
  MPI_Init(&argc, &argv);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Finalize();
  return argc != 2 || size != atoi(argv[1]);
}
