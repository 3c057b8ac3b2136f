/* under_tracer SCENE: healthy programs that a careless tracer would change. Each exits with 0. */
#define _GNU_SOURCE
#include <assert.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static int* volatile nowhere;
static sigjmp_buf safety;

static void recover(int number) { siglongjmp(safety, number); }

static void recovers(void) {
  signal(SIGSEGV, recover);
  for (volatile int round = 0; round < 100; ++round) {
    if (sigsetjmp(safety, 1) == 0) exit(*nowhere + 1);
  }
}

static int status_of(pid_t child, int options) {
  int status = 0;
  assert(waitpid(child, &status, options) == child);
  return status;
}

static void await_sleep(pid_t pid) {
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/stat", pid);
  for (char state = 0; state != 'S'; usleep(1000)) {
    FILE* file = fopen(path, "r");
    assert(file && fscanf(file, "%*d %*s %c", &state) == 1);
    fclose(file);
  }
}

/* Sends the parent signals that it ignores, each while it sleeps. */
static void pester_parent(void) {
  for (int round = 0; round < 6; ++round) {
    await_sleep(getppid());
    kill(getppid(), round % 2 ? SIGWINCH : SIGUSR1);
  }
}

static void waits(void) {
  int ends[2];
  struct epoll_event event = {.events = EPOLLIN};
  const int poller = epoll_create1(0);
  assert(pipe(ends) == 0 && epoll_ctl(poller, EPOLL_CTL_ADD, ends[0], &event) == 0);
  signal(SIGUSR1, SIG_IGN);
  if (fork() == 0) {
    pester_parent();
    _exit(write(ends[1], "", 1) != 1);
  }
  assert(epoll_wait(poller, &event, 1, -1) == 1 && wait(NULL) > 0);
}

static void times_out(void) {
  const int poller = epoll_create1(0);
  struct epoll_event event;
  struct timespec before, after;
  signal(SIGALRM, SIG_IGN);
  const pid_t parent = getpid(), child = fork();
  if (child == 0) {
    while (kill(parent, SIGALRM) == 0) usleep(20000);
    _exit(0);
  }
  clock_gettime(CLOCK_MONOTONIC, &before);
  assert(epoll_wait(poller, &event, 1, 1000) == 0);
  clock_gettime(CLOCK_MONOTONIC, &after);
  assert(after.tv_sec > before.tv_sec && kill(child, SIGKILL) == 0 && wait(NULL) == child);
}

static void do_nothing(int number) { (void)number; }

static void is_interrupted(void) {
  const struct itimerval often = {{0, 20000}, {0, 20000}};
  const int poller = epoll_create1(0);
  struct epoll_event event;
  signal(SIGALRM, do_nothing);
  setitimer(ITIMER_REAL, &often, NULL);
  epoll_wait(poller, &event, 1, 30);
  for (int round = 0; round < 5; ++round) assert(epoll_wait(poller, &event, 1, 600000) == -1);
}

static void writes(void) {
  static unsigned data[1 << 18];
  const unsigned count = sizeof data / sizeof *data;
  int ends[2];
  assert(pipe(ends) == 0);
  signal(SIGUSR1, SIG_IGN);
  const pid_t child = fork();
  if (child == 0) {
    close(ends[1]);
    pester_parent();
    assert(fread(data, sizeof *data, count, fdopen(ends[0], "r")) == count);
    for (unsigned i = 0; i < count; ++i) assert(data[i] == i);
    _exit(0);
  }
  for (unsigned i = 0; i < count; ++i) data[i] = i;
  assert(write(ends[1], data, sizeof data) == sizeof data && status_of(child, 0) == 0);
}

static void controls_children(void) {
  pid_t child = fork();
  while (child == 0) pause();
  kill(child, SIGSTOP);
  assert(WSTOPSIG(status_of(child, WUNTRACED)) == SIGSTOP);
  kill(child, SIGCONT);
  assert(WIFCONTINUED(status_of(child, WCONTINUED)));
  kill(child, SIGTERM);
  assert(WTERMSIG(status_of(child, 0)) == SIGTERM);

  if ((child = fork()) == 0) _exit(*nowhere);
  assert(WTERMSIG(status_of(child, 0)) == SIGSEGV);
  char* argv[] = {"sh", "-c", "exit 7", NULL};
  assert(posix_spawn(&child, "/bin/sh", NULL, NULL, argv, environ) == 0);
  assert(WEXITSTATUS(status_of(child, 0)) == 7);
}

static void* become_true(void* unused) {
  execlp("true", "true", NULL);
  return unused;
}

static void execs_in_thread(void) {
  pthread_t other;
  pthread_create(&other, NULL, become_true, NULL);
  pthread_join(other, NULL);
  exit(1);
}

int main(int argc, char** argv) {
  assert(argc == 2);
  if (strcmp(argv[1], "recovers") == 0) recovers();
  if (strcmp(argv[1], "waits") == 0) waits();
  if (strcmp(argv[1], "times_out") == 0) times_out();
  if (strcmp(argv[1], "is_interrupted") == 0) is_interrupted();
  if (strcmp(argv[1], "writes") == 0) writes();
  if (strcmp(argv[1], "controls_children") == 0) controls_children();
  if (strcmp(argv[1], "execs_in_thread") == 0) execs_in_thread();
  return 0;
}
