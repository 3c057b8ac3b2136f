/* mpi_checkpoint [SECONDS [crash]]: prints numbered steps until a signal comes. It then takes that
 * long (default: 10) to write state.RANK, finalizes and exits with 85. The file holds the next step
 * and the number of signals seen. A run that finds the file goes on from there, and finishes.
 * With "crash", the last rank exits with 3 once a file of that name appears. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static volatile sig_atomic_t signals_seen;

static void note_signal(int number) {
  (void)number;
  ++signals_seen;
}

int main(int argc, char** argv) {
  int rank = 0;
  int size = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  char path[32];
  char line[32];
  snprintf(path, sizeof path, "state.%d", rank);

  FILE* state = fopen(path, "r");
  if (state != NULL) {
    const long step = fgets(line, sizeof line, state) != NULL ? strtol(line, NULL, 10) : -1;
    printf("rank %d step %ld\nrank %d finished\n", rank, step, rank);
    fclose(state);
    return MPI_Finalize();
  }

  signal(SIGTERM, note_signal);
  signal(SIGUSR1, note_signal);
  MPI_Barrier(MPI_COMM_WORLD);
  printf("rank %d ready\n", rank);
  if (argc > 2 && rank == size - 1) {
    while (access("crash", F_OK) != 0) usleep(10000);
    _exit(3);
  }
  long step = 0;
  for (; signals_seen == 0; usleep(200000)) printf("rank %d step %ld\n", rank, step++);

  for (unsigned left = argc > 1 ? strtoul(argv[1], NULL, 10) : 10; left > 0;) left = sleep(left);
  state = fopen(path, "w");
  if (state == NULL) return 1;
  fprintf(state, "%ld %d\n", step, signals_seen);
  fclose(state);
  printf("rank %d saved\n", rank);
  MPI_Finalize();
  return 85;
}
