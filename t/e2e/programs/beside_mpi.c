/* libupmi and an MPI library in one process, started and ended in the order that is given.
 *
 *   beside_mpi LETTERS    M and m init and finalize MPI; U and u one client; V and v another
 *                         S opens sockets, in which nothing must arrive
 *                         P spawns through MPI; Q ends with _exit, and E with exec
 *                         W starts two workers, whose inits must be refused
 *                         O says whether PMI_FD is still open, and exits
 *                         K forks, and goes on in the child
 *                         R becomes a subreaper; N checks that there is no child to wait for
 *                         rank 1 alone: A aborts through MPI; F fails; L is late
 *                         C writes an abort to PMI_FD and crashes, as MPICH 5 does on an error
 *
 * With -DLOADS_MPI it links no MPI, and loads the module that MPI_PART names at the first M.
 *
 * After each letter, whatever is open sums the ranks' numbers. A client that fails is dropped, so
 * that MPI can show that it is unharmed. Rank 0 prints what worked and what did not. */
#include <ctype.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <upmi/upmi.h>

#ifdef LOADS_MPI
static int mpi_step(char letter) {
  static void* module;
  if (letter == 'M' && !(module = dlopen(getenv("MPI_PART"), RTLD_NOW | RTLD_GLOBAL))) {
    fprintf(stderr, "%s\n", dlerror());
    exit(6);
  }
  return module != NULL ? ((int (*)(char))dlsym(module, "mpi_step"))(letter) : -1;
}
#else
#include "beside_mpi_part.c" /* NOLINT(bugprone-suspicious-include) */
#endif

enum { RANKS = 2, PAIRS = 16 };

static int rank = -1;
static char refusals[8192];

static void drop(upmi_client** client, const upmi_error* error) {
  static int used;
  used += snprintf(refusals + used, sizeof refusals - used, "refused: %s\n", error->text);
  upmi_destroy(*client);
  *client = NULL;
}

/* Each round has numbers of its own, so that no stale or foreign value can pass. */
static int use_client(upmi_client** client, int round) {
  if (*client == NULL) return 0;
  upmi_error error;
  rank = upmi_rank(*client);
  const int mine = round + rank;
  int all[RANKS];
  if (upmi_size(*client) != RANKS) exit(3);
  if (upmi_allgather(*client, &mine, sizeof mine, all, &error) != UPMI_OK) {
    drop(client, &error);
    return 0;
  }
  if (all[0] != round || all[1] != round + 1) exit(4);
  return 1;
}

static void abort_and_crash(void) {
  static const char request[] = "cmd=abort exitcode=9\n";
  if (write(atoi(getenv("PMI_FD")), request, sizeof request - 1) > 0) raise(SIGKILL);
}

static int is_refused(void) {
  upmi_client* client = NULL;
  return upmi_init(NULL, &client, NULL) != UPMI_OK;
}

static void require_no_child(void) {
  if (waitpid(-1, NULL, WNOHANG) >= 0) exit(11);
}

static void go_on_in_child(void) {
  int status = 0;
  if (fork() != 0) _exit(wait(&status) < 0 || status != 0);
}

static void start_workers(const char* program) {
  int status = 0;
  for (int execs = 0; execs <= 1; ++execs) {
    if (fork() == 0) _exit(execs ? execl(program, program, "worker", (char*)NULL) : !is_refused());
    if (wait(&status) < 0 || status != 0) exit(10);
  }
  require_no_child();
}

int main(int argc, char** argv) {
  if (argc > 1 && strcmp(argv[1], "worker") == 0) return !is_refused();
  upmi_client* clients[2] = {NULL, NULL};
  upmi_error error;
  char ending = 0;
  int mpi_worked = 0;
  int clients_worked = 0;
  int round = 0;
  int sockets[2 * PAIRS];
  int socket_count = 0;
  for (const char* letter = argc > 1 ? argv[1] : ""; *letter != '\0'; ++letter) {
    upmi_client** client = &clients[tolower(*letter) == 'v'];
    if (*letter == 'Q' || *letter == 'E') {
      ending = *letter;
    } else if (strchr("MmPAFLC", *letter) != NULL) {
      if (rank == 1 && *letter == 'F') _exit(1);
      if (rank == 1 && *letter == 'C') abort_and_crash();
      if (rank == 1 && *letter == 'L') sleep(1);
      if (*letter == 'L') continue;
    } else if (*letter == 'W') {
      start_workers(argv[0]);
    } else if (*letter == 'O') {
      dprintf(STDOUT_FILENO, fcntl(atoi(getenv("PMI_FD")), F_GETFD) < 0 ? "closed\n" : "open\n");
      return 0;
    } else if (*letter == 'K') {
      go_on_in_child();
    } else if (*letter == 'R') {
      prctl(PR_SET_CHILD_SUBREAPER, 1);
    } else if (*letter == 'N') {
      require_no_child();
    } else if (*letter == 'S') {
      for (; socket_count < 2 * PAIRS; socket_count += 2) {
        if (socketpair(AF_UNIX, SOCK_STREAM, 0, &sockets[socket_count]) != 0) return 7;
      }
    } else if (isupper(*letter)) {
      if (upmi_init(NULL, client, &error) != UPMI_OK) drop(client, &error);
    } else if (*client != NULL && upmi_finalize(*client, &error) != UPMI_OK) {
      drop(client, &error);
    } else {
      upmi_destroy(*client);
      *client = NULL;
    }
    const int mpi_rank = mpi_step(*letter);
    if (mpi_rank >= 0) rank = mpi_rank;
    mpi_worked |= mpi_rank >= 0;
    for (int i = 0; i < 2; ++i) clients_worked |= use_client(&clients[i], round += 10);
  }
  for (char byte; socket_count > 0;) {
    if (recv(sockets[--socket_count], &byte, 1, MSG_DONTWAIT) >= 0) return 8;
  }
  /* Hydra kills the other ranks without a word if one exits with 0 and has not finalized. */
  if (rank == (ending ? 1 : 0)) printf("mpi=%d upmi=%d\n%s", mpi_worked, clients_worked, refusals);
  fflush(stdout);
  if (ending == 'Q') _exit(0);
  if (ending == 'E') execlp("true", "true", (char*)NULL);
  return 0;
}
