/* An MPI program with a planted crash, for docs/tutorial.md. It forgets that getenv may fail.
 *
 *   mpicc -g crash.c -o crash
 *   upmi start --trace-crashes -n 2 ./crash */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static void read_mesh(const char* path) {
  printf("reading the mesh from %s path\n", path[0] == '/' ? "an absolute" : "a relative");
}

int main(int argc, char** argv) {
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 1) read_mesh(getenv("MESH_FILE"));
  MPI_Barrier(MPI_COMM_WORLD);
  return MPI_Finalize();
}
