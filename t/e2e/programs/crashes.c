/* crashes SCENE [RANK]: crashes in one of many ways, on that rank or on all.
 * With -DWITH_MPI it does so between two barriers. */
#define _GNU_SOURCE
#include <assert.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

/* Each call has work after it, so that no optimiser makes a jump of it. */
static volatile int work;
static int* volatile nowhere;
static void (*volatile no_function)(void);
#define SCENE __attribute__((noinline)) static void

static inline int fetch(void) { return *nowhere; /* at: fetch */ }

SCENE load(void) { work = fetch(); /* at: load */ }

SCENE in_libc(void) { work = (int)strlen((const char*)nowhere); /* at: in_libc */ }

SCENE aborts(void) {
  if (work == 0) abort(); /* at: aborts */
}

SCENE asserts(void) { assert(work == 1); /* at: asserts */ }

SCENE null_call(void) {
  no_function(); /* at: null_call */
  ++work;
}

/* On one line, since any of its instructions may be the one that finds the stack full. */
/* clang-format off */
SCENE recurse(void) { if (work >= 0) recurse(); ++work; } /* at: overflow */
/* clang-format on */

SCENE overflow(void) {
  const struct rlimit small = {1 << 20, 1 << 20};
  setrlimit(RLIMIT_STACK, &small);
  recurse();
  ++work;
}

static void* thread_body(void* unused) {
  work = *nowhere; /* at: thread */
  return unused;
}

SCENE thread(void) {
  pthread_t other;
  pthread_create(&other, NULL, thread_body, NULL);
  pthread_join(other, NULL);
}

static void buggy_handler(int number) { work = number + *nowhere; /* at: in_handler */ }

SCENE in_handler(void) {
  signal(SIGUSR1, buggy_handler);
  raise(SIGUSR1);
  ++work;
}

static void raise_again(int number) {
  signal(number, SIG_DFL);
  raise(number);
  ++work;
}

/* As a runtime does that prints a backtrace. */
static void install_handlers(void) {
  static char room[1 << 16];
  const stack_t stack = {.ss_sp = room, .ss_size = sizeof room};
  const struct sigaction action = {.sa_handler = raise_again, .sa_flags = SA_ONSTACK | SA_NODEFER};
  sigaltstack(&stack, NULL);
  sigaction(SIGSEGV, &action, NULL);
  sigaction(SIGABRT, &action, NULL);
}

int main(int argc, char** argv) {
  static const struct {
    const char* name;
    void (*play)(void);
  } scenes[] = {{"load", load},       {"in_libc", in_libc},      {"aborts", aborts},
                {"asserts", asserts}, {"null_call", null_call},  {"overflow", overflow},
                {"thread", thread},   {"in_handler", in_handler}};
  const int is_chosen = argc < 3 || strcmp(argv[2], getenv("UPMI_RANK")) == 0;
  if (getenv("WITH_HANDLERS")) install_handlers();
#ifdef WITH_MPI
  MPI_Init(&argc, &argv);
  MPI_Barrier(MPI_COMM_WORLD);
#endif
  for (size_t i = 0; is_chosen && i < sizeof scenes / sizeof *scenes; ++i) {
    if (strcmp(argv[1], scenes[i].name) == 0) scenes[i].play(); /* at: main */
  }
#ifdef WITH_MPI
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
#endif
  return 0;
}
