/* A whole launcher for one host, around upmi-server. It runs MPICH programs unmodified.
 *
 *   cc launcher.c $(pkg-config --cflags --libs upmi-server) -o launcher
 *   ./launcher 4 ./an-mpich-program */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <upmi/server.h>

enum { MAX_RANKS = 256 };

static upmi_server* server;
static upmi_error error;
static int size;
static pid_t pids[MAX_RANKS];
static struct pollfd watched[MAX_RANKS + 1]; /* each rank's socket, then SIGCHLD */
static int job_status = -1;

static int must(int result, const char* action) {
  if (result >= 0) return result;
  perror(action);
  exit(1);
}

static void check(upmi_status status) {
  if (status == UPMI_OK) return;
  fprintf(stderr, "launcher: %s\n", error.text);
  exit(1);
}

static void on_reply(void* context, int rank, const void* bytes, size_t count) {
  (void)context;
  const ssize_t sent = send(watched[rank].fd, bytes, count, MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent < 0 ? errno == EAGAIN : (size_t)sent < count) {
    check(upmi_server_end(server, 1, "a rank does not read its replies", &error));
  }
}

static void on_kill(void* context, int rank) {
  (void)context;
  kill(pids[rank], SIGKILL);
}

static void on_verdict(void* context, const upmi_verdict* verdict) {
  (void)context;
  fputs(verdict->text, stderr);
  job_status = verdict->status;
}

static void set_number(const char* name, int number) {
  char text[16];
  snprintf(text, sizeof text, "%d", number);
  setenv(name, text, 1);
}

static void start(int rank, char** argv, const sigset_t* original_mask) {
  int ends[2];
  must(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), "socketpair");
  pids[rank] = must(fork(), "fork");
  if (pids[rank] == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigprocmask(SIG_SETMASK, original_mask, NULL);
    fcntl(ends[1], F_SETFD, 0);
    set_number("PMI_FD", ends[1]);
    set_number("PMI_RANK", rank);
    set_number("PMI_SIZE", size);
    setenv("MPIR_CVAR_INIT_SKIP_PMI_BARRIER", "0", 0); /* MPICH 5 would wait in shared memory */
    execvp(argv[0], argv);
    perror(argv[0]);
    _exit(127);
  }
  close(ends[1]);
  watched[rank] = (struct pollfd){.fd = ends[0], .events = POLLIN};
  check(upmi_server_started(server, rank, pids[rank], &error));
}

/* Returns whether there may be more to read. */
static int read_from(int rank) {
  char bytes[4096];
  const ssize_t count = recv(watched[rank].fd, bytes, sizeof bytes, MSG_DONTWAIT);
  if (count > 0) {
    check(upmi_server_received(server, rank, bytes, count, &error));
  } else if (watched[rank].fd >= 0 && (count == 0 || errno != EAGAIN)) {
    close(watched[rank].fd);
    watched[rank].fd = -1;
    check(upmi_server_closed(server, rank, &error));
  }
  return count > 0;
}

static void reap(void) {
  struct signalfd_siginfo info;
  must((int)read(watched[size].fd, &info, sizeof info), "read");
  int status;
  for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
    for (int rank = 0; rank < size; ++rank) {
      if (pids[rank] != pid) continue;
      while (read_from(rank)) continue; /* its last words may be an abort */
      close(watched[rank].fd);
      watched[rank].fd = -1;
      check(upmi_server_exited(server, rank, status, &error));
    }
  }
}

static int64_t now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int main(int argc, char** argv) {
  size = argc > 2 ? atoi(argv[1]) : 0;
  if (size < 1 || size > MAX_RANKS) {
    fprintf(stderr, "usage: launcher RANKS PROGRAM [ARGUMENT...]  (1 to %d ranks)\n", MAX_RANKS);
    return 2;
  }
  upmi_server_options options = UPMI_SERVER_OPTIONS_INIT;
  options.ranks = size;
  options.reply = on_reply;
  options.kill = on_kill;
  options.verdict = on_verdict;
  check(upmi_server_create(&options, &server, &error));

  sigset_t child_exits, original_mask;
  sigemptyset(&child_exits);
  sigaddset(&child_exits, SIGCHLD);
  sigprocmask(SIG_BLOCK, &child_exits, &original_mask);
  watched[size].fd = must(signalfd(-1, &child_exits, SFD_CLOEXEC), "signalfd");
  watched[size].events = POLLIN;
  for (int rank = 0; rank < size; ++rank) start(rank, argv + 2, &original_mask);

  while (job_status < 0) {
    must(poll(watched, size + 1, upmi_server_timeout(server)), "poll");
    check(upmi_server_advance(server, now_ms(), &error));
    for (int rank = 0; rank < size; ++rank) {
      if (watched[rank].revents) read_from(rank);
    }
    if (watched[size].revents) reap();
  }
  upmi_server_destroy(server);
  return job_status;
}
