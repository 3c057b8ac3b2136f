/* All that beside_mpi.c does with MPI: a part of that program, or a module that it loads. */
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

static void spawn_and_disconnect(void) {
  char self[4096] = "";
  char* arguments[] = {"Mm", NULL};
  MPI_Comm children;
  if (readlink("/proc/self/exe", self, sizeof self - 1) < 0) exit(6);
  MPI_Comm_spawn(self, arguments, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &children,
                 MPI_ERRCODES_IGNORE);
  MPI_Comm_disconnect(&children);
}

/* Takes one of that program's letters. Returns the rank, or -1 if MPI is not initialised. */
int mpi_step(char letter) {
  static int is_initialised;
  if (letter == 'M' || letter == 'm') {
    is_initialised = letter == 'M';
    if ((is_initialised ? MPI_Init(NULL, NULL) : MPI_Finalize()) != MPI_SUCCESS) exit(6);
  }
  if (!is_initialised) return -1;
  MPI_Comm parent;
  MPI_Comm_get_parent(&parent);
  if (parent != MPI_COMM_NULL) {
    MPI_Comm_disconnect(&parent);
    exit(MPI_Finalize());
  }
  int rank = 0;
  int sum = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (letter == 'A' && rank == 1) exit(MPI_Abort(MPI_COMM_WORLD, 9) + 1);
  if (letter == 'P') spawn_and_disconnect();
  const int mine = rank + 1;
  MPI_Allreduce(&mine, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  if (sum != 1 + 2) exit(5);
  return rank;
}
