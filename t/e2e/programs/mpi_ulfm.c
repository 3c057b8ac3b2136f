// A rank of Open MPI 5 that takes each argument as a step. "2:kill" is a step for rank 2 alone.
//
//   init, finalize
//   kill, segv, exit=N   The rank dies.
//   abort=N              MPI_Abort on all ranks.
//   abort-half=N         MPI_Abort on the half of the ranks that includes this one.
//   fatal                Errors end the program again.
//   shrink               Waits for a failure, then goes on with the survivors.
//   replace              The same, and spawns a replacement for each dead rank. The replacement
//                        gets the dead rank's number, and goes on with the next step.
//   spawn                Adds one rank, with the highest number.
//   disconnect           Frees the intercommunicator of that step.
//   fail-to-spawn=PATH   A spawn of that program, which has to return an error.
//   sum                  Rank 0 prints the number of ranks, and the sum of their numbers.
//   receive              Waits for a message that never comes.
//   say=TEXT, await=FILE, write-pid=FILE
#include <mpi.h>
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static MPI_Comm all = MPI_COMM_NULL, half, bridge;
static int rank, size;
static char** words;

static void check(int error, const char* what) {
  if (error == MPI_SUCCESS) return;
  fprintf(stderr, "rank %d: %s failed with %d\n", rank, what, error);
  MPI_Abort(MPI_COMM_WORLD, 99);
}

// MPI_Finalize can hang if a communicator is left that joins a dead rank to a spawned rank.
static void release(MPI_Comm* comm) {
  if (*comm != MPI_COMM_WORLD && *comm != MPI_COMM_NULL) MPI_Comm_free(comm);
}

static void go_on_with(MPI_Comm comm) {
  release(&all);
  all = comm;
  MPI_Comm_set_errhandler(all, MPI_ERRORS_RETURN);
  MPI_Comm_rank(all, &rank);
  MPI_Comm_size(all, &size);
}

// Returns once no rank still needs `all` for an earlier step, which a revoke would break.
static void agree(void) {
  int flag = 1;
  MPIX_Comm_agree(all, &flag);
}

static MPI_Comm survivors(void) {
  int flag = 1;
  while (MPIX_Comm_agree(all, &flag) == MPI_SUCCESS) usleep(1000);

  MPIX_Comm_revoke(all);
  MPI_Comm living;
  check(MPIX_Comm_shrink(all, &living), "shrink");
  return living;
}

static void merge(int is_child, int number, int next_step) {
  MPI_Comm merged, ordered;
  MPI_Comm_set_errhandler(bridge, MPI_ERRORS_RETURN);
  check(MPI_Intercomm_merge(bridge, is_child, &merged), "merge");
  check(MPI_Comm_split(merged, 0, number, &ordered), "split");
  go_on_with(ordered);
  agree();
  release(&merged);
  if (strcmp(words[next_step - 1], "spawn") != 0) release(&bridge);
}

// The children are told their numbers, and the step to go on with.
static void spawn(MPI_Comm parents, int count, const int* numbers, int next_step) {
  int own;
  MPI_Comm_rank(parents, &own);
  check(MPI_Comm_spawn(words[0], words + 1, count, MPI_INFO_NULL, 0, parents, &bridge,
                       MPI_ERRCODES_IGNORE),
        "spawn");
  for (int child = 0; own == 0 && child < count; ++child) {
    const int orders[] = {numbers[child], next_step};
    check(MPI_Send(orders, 2, MPI_INT, child, 0, bridge), "send");
  }
  merge(0, rank, next_step);
}

static void replace(int next_step) {
  MPI_Comm living = survivors();
  MPI_Group before, now, dead;
  MPI_Comm_group(all, &before);
  MPI_Comm_group(living, &now);
  MPI_Group_difference(before, now, &dead);
  int count, numbers[64];
  MPI_Group_size(dead, &count);
  for (int i = 0; i < count; ++i) MPI_Group_translate_ranks(dead, 1, &i, before, &numbers[i]);
  spawn(living, count, numbers, next_step);
  release(&living);
}

// Returns the step to go on with.
static int init(int next_step) {
  MPI_Init(NULL, NULL);
  go_on_with(MPI_COMM_WORLD);
  MPI_Comm_get_parent(&bridge);
  if (bridge == MPI_COMM_NULL) {
    MPI_Comm_split(all, rank < size / 2, rank, &half);
    agree();
    return next_step;
  }
  int orders[2];
  MPI_Recv(orders, 2, MPI_INT, 0, 0, bridge, MPI_STATUS_IGNORE);
  merge(1, orders[0], orders[1]);
  return orders[1];
}

static void fail_to_spawn(const char* path) {
  const int error =
      MPI_Comm_spawn(path, MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, all, &bridge, MPI_ERRCODES_IGNORE);
  if (error == MPI_SUCCESS) MPI_Abort(MPI_COMM_WORLD, 98);
}

static void write_pid(const char* path) {
  FILE* file = fopen(path, "w");
  fprintf(file, "%d", getpid());
  fclose(file);
}

static void sum(void) {
  int total = 0;
  check(MPI_Allreduce(&rank, &total, 1, MPI_INT, MPI_SUM, all), "allreduce");
  if (rank == 0) printf("size=%d sum=%d\n", size, total);
  agree();
}

int main(int argc, char** argv) {
  signal(SIGPIPE, SIG_IGN);  // Open MPI may write to the socket of a dead rank.
  setvbuf(stdout, NULL, _IOLBF, 0);
  words = argv;
  rank = atoi(getenv("PMIX_RANK"));
  for (int next = getenv("OMPI_PARENT_PORT") ? init(0) : 1; next < argc;) {
    char* step = strdup(argv[next++]);
    char* value = step;
    if (strchr(step, ':') && strtol(step, &value, 10) != rank) continue;
    if (*value == ':') ++value;
    const char* name = strsep(&value, "=");
    if (!strcmp(name, "init")) next = init(next);
    if (!strcmp(name, "finalize")) MPI_Finalize();
    if (!strcmp(name, "kill")) raise(SIGKILL);
    if (!strcmp(name, "segv")) raise(SIGSEGV);
    if (!strcmp(name, "exit")) exit(atoi(value));
    if (!strcmp(name, "abort")) MPI_Abort(all, atoi(value));
    if (!strcmp(name, "abort-half")) MPI_Abort(half, atoi(value));
    if (!strcmp(name, "fatal")) MPI_Comm_set_errhandler(all, MPI_ERRORS_ARE_FATAL);
    if (!strcmp(name, "shrink")) go_on_with(survivors());
    if (!strcmp(name, "replace")) replace(next);
    if (!strcmp(name, "spawn")) spawn(all, 1, &size, next);
    if (!strcmp(name, "disconnect")) check(MPI_Comm_disconnect(&bridge), "disconnect");
    if (!strcmp(name, "fail-to-spawn")) fail_to_spawn(value);
    if (!strcmp(name, "write-pid")) write_pid(value);
    if (!strcmp(name, "sum")) sum();
    if (!strcmp(name, "receive")) MPI_Recv(NULL, 0, MPI_INT, rank, 1, all, MPI_STATUS_IGNORE);
    if (!strcmp(name, "say")) puts(value);
    while (!strcmp(name, "await") && access(value, F_OK) != 0) usleep(10000);
  }
  return 0;
}
