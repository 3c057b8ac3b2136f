/* call_chains SCENE: stays for ever in call chains that are hard to read.
 *
 *   spins, naps               goes down the chains of left() and right() in turn, at speed
 *   huge_spins, huge_sleeps   stays below frames that are far larger than a first copy of a stack
 *
 * It prints "ready" first. Compile it without optimisation, so that every call leaves a frame.
 */
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { DEPTH = 24 };

static void spin(void) {
  for (volatile int turn = 0; turn < 2000; ++turn) {
  }
}

static void nap(void) { usleep(10); }

/* The two chains have frames of one size, so a mixture of them can be unwound to its end. */
#define CHAIN(name, bytes)                          \
  static void name(int depth, void (*leaf)(void)) { \
    volatile char room[bytes];                      \
    room[0] = 0;                                    \
    depth == 0 ? leaf() : name(depth - 1, leaf);    \
  }
CHAIN(left, 4096)
CHAIN(right, 4096)
CHAIN(huge, 1 << 20)

static void spin_for_ever(void) {
  for (;;) spin();
}

static void sleep_for_ever(void) {
  for (;;) pause();
}

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  prctl(PR_SET_TIMERSLACK, 1000);
  puts("ready");
  fflush(stdout);
  if (strcmp(argv[1], "huge_spins") == 0) huge(3, spin_for_ever);
  if (strcmp(argv[1], "huge_sleeps") == 0) huge(3, sleep_for_ever);
  while (strcmp(argv[1], "spins") == 0) {
    left(DEPTH, spin);
    right(DEPTH, spin);
  }
  while (strcmp(argv[1], "naps") == 0) {
    left(DEPTH, nap);
    right(DEPTH, nap);
  }
  return 2;
}
