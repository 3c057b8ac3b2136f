/* system_calls SCENE: healthy programs whose system calls a tracer could change. Each exits with 0
 * once the file "go" appears.
 *
 *   waits         waits in many ways
 *   reads_clock   stays in the vDSO
 */
#define _GNU_SOURCE
#include <assert.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static const struct timespec moment = {0, 20000000};
static int ends[2];
static volatile long work_done;

static int goes_on(void) { return access("go", F_OK) != 0; }

static void say_ready(void) {
  puts("ready");
  fflush(stdout);
}

static void* polls_often(void* nothing) {
  struct epoll_event event;
  for (const int set = epoll_create1(0); goes_on();) {
    assert(ppoll(NULL, 0, &moment, NULL) == 0 && poll(NULL, 0, 1) == 0);
    assert(pselect(0, NULL, NULL, NULL, &moment, NULL) == 0);
    assert(epoll_wait(set, &event, 1, 20) == 0);
    for (int i = 0; i < 1000000; ++i) ++work_done;
  }
  return nothing;
}

/* The kernel cannot note the time that is left in a constant, and so does not restart this call. */
static void* polls_once(void* nothing) {
  static const struct timespec hour = {3600, 0};
  struct pollfd wanted = {ends[0], POLLIN, 0};
  assert(syscall(SYS_ppoll, &wanted, 1, &hour, NULL, 0) == 1);
  return nothing;
}

static void* awaits_event(void* nothing) {
  struct epoll_event event = {.events = EPOLLIN};
  const int set = epoll_create1(0);
  assert(epoll_ctl(set, EPOLL_CTL_ADD, ends[0], &event) == 0);
  assert(epoll_wait(set, &event, 1, -1) == 1);
  return nothing;
}

static void waits(void) {
  pthread_t threads[3];
  pthread_create(&threads[0], NULL, polls_often, NULL);
  pthread_create(&threads[1], NULL, polls_once, NULL);
  pthread_create(&threads[2], NULL, awaits_event, NULL);
  say_ready();
  pthread_join(threads[0], NULL);
  assert(write(ends[1], "", 1) == 1);
  for (int i = 1; i < 3; ++i) pthread_join(threads[i], NULL);
}

static void reads_clock(void) {
  say_ready();
  for (struct timespec time; goes_on();) {
    for (int i = 0; i < 100000; ++i) clock_gettime(CLOCK_MONOTONIC, &time); /* at: reads_clock */
  }
}

int main(int argc, char** argv) {
  assert(argc == 2 && pipe(ends) == 0);
  if (strcmp(argv[1], "waits") == 0) waits();
  if (strcmp(argv[1], "reads_clock") == 0) reads_clock();
  return 0;
}
