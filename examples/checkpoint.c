/* An MPI program that writes a checkpoint after each step, and resumes from it when it starts.
 * To show a restart, rank 1 kills itself in step 4 of the first attempt.
 *
 *   mpicc checkpoint.c -o checkpoint
 *   upmi start -n 2 --max-restarts 3 ./checkpoint */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct state {
  long step;
  long total;
};

static void fail(const char* what) {
  perror(what);
  MPI_Abort(MPI_COMM_WORLD, 2);
  exit(2);
}

/* The rename is atomic, so a failure at any moment leaves a whole checkpoint. */
static void save(const struct state* state) {
  FILE* file = fopen("state.new", "wb");
  if (file == NULL || fwrite(state, sizeof *state, 1, file) != 1) fail("state.new");
  if (fflush(file) != 0 || fsync(fileno(file)) != 0 || fclose(file) != 0) fail("state.new");
  if (rename("state.new", "state") != 0) fail("state");
}

static void load(struct state* state) {
  if (access("state", F_OK) != 0) return;
  FILE* file = fopen("state", "rb");
  if (file == NULL || fread(state, sizeof *state, 1, file) != 1) fail("state");
  fclose(file);
}

static int is_first_attempt(void) {
  const char* restarts = getenv("UPMI_RESTART_COUNT");
  return restarts != NULL && strcmp(restarts, "0") == 0;
}

int main(int argc, char** argv) {
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);

  struct state state = {0, 0};
  if (rank == 0) load(&state);
  MPI_Bcast(&state, sizeof state, MPI_BYTE, 0, MPI_COMM_WORLD);
  if (rank == 0) printf("starting after step %ld\n", state.step);

  while (state.step < 5) {
    state.step++;
    if (rank == 1 && state.step == 4 && is_first_attempt()) raise(SIGKILL);

    long sum;
    MPI_Allreduce(&state.step, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    state.total += sum;
    if (rank == 0) {
      save(&state);
      printf("saved step %ld, total %ld\n", state.step, state.total);
    }
    MPI_Barrier(MPI_COMM_WORLD); /* No rank begins a step until the last one is saved. */
  }
  return MPI_Finalize();
}
