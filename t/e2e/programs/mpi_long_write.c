/* Sleeps in a large write inside a call of MPI, until a tracer has stopped it there to set a
 * breakpoint. Exits with 0 if the write is whole all the same. */
#include <assert.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static unsigned data[1 << 18], copy[1 << 18];
static int ends[2];

static int is_main_thread_traced(void) {
  char text[4096] = "";
  FILE* status = fopen("/proc/self/status", "r");
  assert(status && fread(text, 1, sizeof text - 1, status) > 0);
  fclose(status);
  return strstr(text, "TracerPid:\t0\n") == NULL;
}

static void* drain(void* nothing) {
  /* A tracer that finishes a write stays attached. */
  for (int in_a_row = 0; in_a_row < 3; usleep(50000))
    in_a_row = is_main_thread_traced() ? in_a_row + 1 : 0;
  assert(fread(copy, sizeof copy, 1, fdopen(ends[0], "r")) == 1);
  assert(memcmp(data, copy, sizeof data) == 0);
  return nothing;
}

static void write_much(void* in, void* out, int* count, MPI_Datatype* type) {
  (void)in, (void)out, (void)count, (void)type;
  pthread_t reader;
  assert(pipe(ends) == 0 && pthread_create(&reader, NULL, drain, NULL) == 0);
  assert(write(ends[1], data, sizeof data) == sizeof data);
  pthread_join(reader, NULL);
}

int main(void) {
  MPI_Op operation;
  int in = 0, out = 0;
  for (unsigned i = 0; i < sizeof data / sizeof *data; ++i) data[i] = i;
  MPI_Init(NULL, NULL);
  MPI_Op_create(write_much, 1, &operation);
  MPI_Reduce_local(&in, &out, 1, MPI_INT, operation);
  return MPI_Finalize();
}
