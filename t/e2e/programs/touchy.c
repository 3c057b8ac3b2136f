/* Makes system calls whose results a stop would change, until the file "go" appears. Exits 1 if any
 * result was not the usual one. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

static int ends[2];
static volatile long work_done;

static int goes_on(void) { return access("go", F_OK) != 0; }

static void expect(int holds, const char* what) {
  if (holds) return;
  perror(what);
  exit(1);
}

static void compute(void) {
  for (int i = 0; i < 200000; ++i) ++work_done;
}

static void* wait_for_events(void* nothing) {
  const int set = epoll_create1(0);
  for (struct epoll_event event; goes_on(); compute()) {
    expect(epoll_wait(set, &event, 1, 20) == 0, "epoll_wait was interrupted");
  }
  return nothing;
}

static void* write_much(void* nothing) {
  static char bulk[4 << 20];
  for (; goes_on(); usleep(1000)) {
    expect(write(ends[1], bulk, sizeof bulk) == sizeof bulk, "a write was cut short");
  }
  close(ends[1]);
  return nothing;
}

static void* read_slowly(void* nothing) {
  for (char block[65536]; read(ends[0], block, sizeof block) > 0;) compute();
  return nothing;
}

int main(void) {
  void* (*const bodies[])(void*) = {wait_for_events, write_much, read_slowly};
  pthread_t threads[3];
  expect(pipe(ends) == 0, "pipe");
  for (int i = 0; i < 3; ++i) pthread_create(&threads[i], NULL, bodies[i], NULL);
  puts("ready");
  fflush(stdout);
  while (goes_on()) expect(usleep(30000) == 0, "a sleep was interrupted");
  for (int i = 0; i < 3; ++i) pthread_join(threads[i], NULL);
  return 0;
}
