/* Spawns one child at a time, meets it and lets it go. Its arguments are counts of spawns: after
 * each count it prints "spawned COUNT", and waits for the file "go.COUNT". */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void meet(MPI_Comm* others) {
  MPI_Barrier(*others);
  MPI_Comm_disconnect(others);
}

int main(int argc, char** argv) {
  MPI_Comm others;
  MPI_Init(&argc, &argv);
  MPI_Comm_get_parent(&others);
  if (others != MPI_COMM_NULL) meet(&others);
  for (int stop = 1, spawned = 0; stop < argc; stop++) {
    for (; spawned < atoi(argv[stop]); spawned++) {
      MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &others,
                     MPI_ERRCODES_IGNORE);
      meet(&others);
    }
    char go[32];
    snprintf(go, sizeof go, "go.%d", spawned);
    dprintf(STDOUT_FILENO, "spawned %d\n", spawned);
    while (access(go, F_OK) != 0) usleep(10000);
  }
  return MPI_Finalize();
}
