/* mpi_hangs SCENE [SECONDS]: hangs in a chosen way, or for that long only looks as if it did.
 *
 * Rank 2 is the odd one out. Each rank prints "ready" once MPI is up. A comment "at: NAME" marks a
 * line that the tests expect to be named.
 */
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

static int rank, size, is_odd;
static double seconds = 1;
static volatile long work_done;

static void work_for(double time) {
  const double end = MPI_Wtime() + time;
  while (MPI_Wtime() < end) ++work_done;
}

static int vote(int yes) {
  int any = 0;
  MPI_Allreduce(&yes, &any, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD); /* at: vote */
  return any;
}

static void listen_to(int peer) {
  int word = 0;
  MPI_Recv(&word, 1, MPI_INT, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* at: listen_to */
  work_done += word;
}

static void speak_to(int peer) { MPI_Send(&rank, 1, MPI_INT, peer, 0, MPI_COMM_WORLD); }
static int left(void) { return (rank + size - 1) % size; }
static int right(void) { return (rank + 1) % size; }

/* --- Deadlocks */

static void all_receive(void) { listen_to(left()); }

static void all_send(void) {
  enum { too_large_to_buffer = 4 << 20 };
  static char bulk[too_large_to_buffer];
  MPI_Send(bulk, sizeof bulk, MPI_BYTE, right(), 0, MPI_COMM_WORLD); /* at: all_send */
  ++work_done;
}

static void all_wait(void) {
  int word = 0;
  MPI_Request request;
  MPI_Status status;
  MPI_Irecv(&word, 1, MPI_INT, left(), 0, MPI_COMM_WORLD, &request);
  MPI_Waitall(1, &request, &status); /* at: all_wait */
  work_done += word;
}

/* In Debian's MPICH, these two calls leave no frame. */
static void wait_for_any(void) {
  int word = 0, index = 0, count = 0;
  MPI_Request request;
  MPI_Status status;
  MPI_Irecv(&word, 1, MPI_INT, left(), 0, MPI_COMM_WORLD, &request);
  if (is_odd) MPI_Waitsome(1, &request, &count, &index, &status); /* at: wait_some */
  MPI_Waitany(1, &request, &index, &status);                      /* at: wait_any */
  work_done += word;
}

static void mismatch(void) { is_odd ? listen_to(0) : (void)vote(1); }

static void one_finalizes(void) {
  if (!is_odd) vote(1);
}

static void after_openmp(void) {
#pragma omp parallel num_threads(3)
  ++work_done;
  all_receive();
}

static void inside_openmp(void) {
#pragma omp parallel num_threads(3)
  {
#pragma omp master
    all_receive();
#pragma omp barrier
    ++work_done;
  }
}

static void* receive_on_thread(void* nothing) {
  all_receive();
  return nothing;
}

static void on_thread(void* (*body)(void*), void (*meanwhile)(void)) {
  pthread_t thread;
  pthread_create(&thread, NULL, body, NULL);
  if (meanwhile) meanwhile();
  pthread_join(thread, NULL);
}

static void joined(void) { on_thread(receive_on_thread, NULL); }

static void two_callers(void) {
  if (is_odd) {
    all_receive(); /* at: odd_caller */
    work_done += 2;
  } else {
    all_receive(); /* at: even_caller */
    work_done -= 1;
  }
}

static void undumpable(void) {
  prctl(PR_SET_DUMPABLE, 0);
  all_receive();
}

/* --- One rank keeps the others waiting for good */

static void one_loops(void) {
  if (!is_odd) vote(1);
  for (;;) ++work_done; /* at: one_loops */
}

static void one_reads(void) {
  int silent[2];
  char letter = 0;
  if (!is_odd) vote(1);
  if (pipe(silent) == 0) work_done += read(silent[0], &letter, 1); /* at: one_reads */
}

static void one_stops(void) {
  if (is_odd) raise(SIGSTOP);
  vote(1);
}

/* The parent of a vfork cannot be interrupted, as in I/O, until its child is gone. */
static void one_is_stuck(void) {
  if (is_odd && vfork() == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    pause();
    _exit(0);
  }
  vote(1);
}

/* --- Healthy */

static void collectives(void) {
  const double end = MPI_Wtime() + seconds;
  long votes = 0;
  while (vote(MPI_Wtime() < end)) ++votes;
  if (rank == 0) printf("votes: %ld\n", votes);
}

static void one_computes(void) {
  if (is_odd) work_for(seconds);
  vote(1);
}

static void one_sleeps(void) {
  if (is_odd) usleep((useconds_t)(seconds * 1e6));
  vote(1);
}

static void ends_late(void) {
  if (is_odd) work_for(seconds);
}

static void relay(void) {
  if (rank != 0) listen_to(left());
  work_for(seconds / size);
  speak_to(right());
  if (rank == 0) listen_to(left());
}

static void tell_all(union sigval nothing) {
  (void)nothing;
  for (int peer = 0; peer < size; ++peer) speak_to(peer);
}

static void* work_and_tell_all(void* nothing) {
  work_for(seconds);
  tell_all((union sigval){0});
  return nothing;
}

static void listen_to_odd(void) { listen_to(2); }
static void thread_computes(void) {
  is_odd ? on_thread(work_and_tell_all, listen_to_odd) : listen_to_odd();
}

static void timer_wakes(void) {
  struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = tell_all};
  const struct itimerspec once = {.it_value.tv_sec = (time_t)seconds};
  timer_t timer;
  if (is_odd && timer_create(CLOCK_MONOTONIC, &event, &timer) == 0)
    timer_settime(timer, 0, &once, NULL);
  listen_to_odd();
}

static void slow_operation(void* in, void* out, int* count, MPI_Datatype* type) {
  (void)in, (void)out, (void)count, (void)type;
  static int calls;
  if (calls++ == 0) usleep((useconds_t)(seconds * 1e6));
  ++work_done;
}

static void inside_callback(void) {
  MPI_Op operation;
  int result = 0;
  MPI_Op_create(slow_operation, 1, &operation);
  MPI_Allreduce(&rank, &result, 1, MPI_INT, operation, MPI_COMM_WORLD);
}

/* Every other byte, which is so slow that one call lasts for seconds. */
static void one_long_call(void) {
  const int count = (int)(seconds * 100e6);
  char* buffer = calloc(count, 2);
  MPI_Datatype scattered;
  MPI_Type_create_resized(MPI_BYTE, 0, 2, &scattered);
  MPI_Type_commit(&scattered);
  const double began = MPI_Wtime();
  MPI_Bcast(buffer, count, scattered, 0, MPI_COMM_WORLD);
  printf("the call took %.1f s\n", MPI_Wtime() - began);
  MPI_Type_free(&scattered);
  free(buffer);
}

enum { period = 64 << 10 };
static char byte_at(long position) { return (char)(position % period % 251); }

static pthread_t writer;

/* SIGWINCH is ignored, so it too must cut no write short. */
static void* drain(void* end) {
  char block[16384];
  for (long position = 0, got = 0; (got = read(*(int*)end, block, sizeof block)) > 0; usleep(100)) {
    pthread_kill(writer, SIGWINCH);
    for (long i = 0; i < got; ++i) {
      if (block[i] != byte_at(position++)) abort();
    }
  }
  return NULL;
}

/* A rank may have left its call, and be in one of these writes, by the time that it is stopped. */
static void writes_between(void) {
  static char bulk[2 * period];
  for (size_t i = 0; i < sizeof bulk; ++i) bulk[i] = byte_at((long)i);
  const struct iovec halves[] = {{bulk, sizeof bulk / 2}, {bulk, sizeof bulk / 2}};
  int ends[2];
  pthread_t reader;
  writer = pthread_self();
  if (pipe(ends) != 0 || pthread_create(&reader, NULL, drain, ends) != 0) abort();
  const double end = MPI_Wtime() + seconds;
  for (int turn = 0; vote(MPI_Wtime() < end); ++turn) {
    if (turn % size != rank) continue;
    if (write(ends[1], bulk, sizeof bulk) != sizeof bulk) MPI_Abort(MPI_COMM_WORLD, 3);
    if (writev(ends[1], halves, 2) != sizeof bulk) MPI_Abort(MPI_COMM_WORLD, 4);
  }
  close(ends[1]);
  pthread_join(reader, NULL);
}

/* Programs do take such names. */
__attribute__((noinline)) void MPI_Solve_all(void) {
  work_for(seconds);
  ++work_done;
}

/* All wait, until the file "go" appears and rank 0's second thread ends the wait. */
static void* await_go(void* nothing) {
  while (access("go", F_OK) != 0) usleep(10000);
  tell_all((union sigval){0});
  return nothing;
}

static void listen_to_first(void) { listen_to(0); }
static void until_go(void) { rank == 0 ? on_thread(await_go, listen_to_first) : listen_to_first(); }

#define SCENE(name) \
  { #name, name }
static const struct {
  const char* name;
  void (*play)(void);
} scenes[] = {
    SCENE(all_receive),     SCENE(all_send),       SCENE(all_wait),      SCENE(mismatch),
    SCENE(one_finalizes),   SCENE(after_openmp),   SCENE(inside_openmp), SCENE(joined),
    SCENE(two_callers),     SCENE(undumpable),     SCENE(one_loops),     SCENE(one_reads),
    SCENE(one_stops),       SCENE(one_is_stuck),   SCENE(collectives),   SCENE(one_computes),
    SCENE(one_sleeps),      SCENE(ends_late),      SCENE(relay),         SCENE(thread_computes),
    SCENE(inside_callback), SCENE(one_long_call),  SCENE(MPI_Solve_all), SCENE(timer_wakes),
    SCENE(until_go),        SCENE(writes_between), SCENE(wait_for_any)};

int main(int argc, char** argv) {
  size_t scene = 0;
  const size_t count = sizeof scenes / sizeof *scenes;
  while (argc > 1 && scene < count && strcmp(scenes[scene].name, argv[1]) != 0) ++scene;
  if (argc < 2 || scene == count) return 2;
  if (argc > 2) seconds = atof(argv[2]);

  void (*const play)(void) = scenes[scene].play;
  const int many =
      play == joined || play == timer_wakes || play == thread_computes || play == until_go;
  const int wanted = many ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED;
  int level = 0;
  MPI_Init_thread(NULL, NULL, wanted, &level); /* at: init */
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  is_odd = rank == 2;
  puts("ready");
  fflush(stdout);
  play();
  MPI_Finalize(); /* at: finalize */
  return 0;
}
