/* A task farm: each rank runs one command while it is initialised, and then one after MPI_Finalize.
 * mpi_farm DURING AFTER */
#include <mpi.h>
#include <stdlib.h>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int failed = system(argv[1]) != 0;
  MPI_Finalize();
  return failed || system(argv[2]) != 0;
}
