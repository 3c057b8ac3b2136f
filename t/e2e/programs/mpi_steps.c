/* An ordinary MPI program, for every MPI library: mpi_steps STEP [ARG] */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int rank, size;
static char* self;

static int sum_of(int value, MPI_Comm comm) {
  int sum = 0;
  MPI_Allreduce(&value, &sum, 1, MPI_INT, MPI_SUM, comm);
  return sum;
}

static void hello(void) {
  int sum = sum_of(rank, MPI_COMM_WORLD);
  if (rank == 0) printf("size=%d sum=%d\n", size, sum);
}

/* Large enough to leave every library's eager protocol. */
static void collectives(void) {
  enum { EACH = 40000 };
  int* out = malloc(sizeof(int) * EACH * size);
  int* in = malloc(sizeof(int) * EACH * size);
  for (int i = 0; i < EACH * size; i++) out[i] = rank * size + i / EACH;
  MPI_Alltoall(out, EACH, MPI_INT, in, EACH, MPI_INT, MPI_COMM_WORLD);
  int wrong = 0;
  for (int i = 0; i < EACH * size; i++) wrong += in[i] != i / EACH * size + rank;
  free(out);
  free(in);

  MPI_Comm node;
  MPI_Win window;
  int node_rank, *shared;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  MPI_Comm_rank(node, &node_rank);
  MPI_Win_allocate_shared(sizeof(int), sizeof(int), MPI_INFO_NULL, node, &shared, &window);
  MPI_Win_free(&window);
  MPI_Comm_free(&node);

  wrong = sum_of(wrong, MPI_COMM_WORLD);
  int nodes = sum_of(node_rank == 0, MPI_COMM_WORLD);
  if (rank == 0) printf("wrong=%d nodes=%d\n", wrong, nodes);
}

static void appnum(void) {
  int *number, found;
  MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &number, &found);
  printf("rank=%d size=%d appnum=%d\n", rank, size, found ? *number : -1);
}

static void look_up(const char* when) {
  char port[MPI_MAX_PORT_NAME];
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == size - 1) {
    int found = MPI_Lookup_name("ocean", MPI_INFO_NULL, port) == MPI_SUCCESS;
    printf("%s=%s\n", when, found ? port : "missing");
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

static void names(void) {
  char port[MPI_MAX_PORT_NAME] = "pier-39";
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
  look_up("before");
  if (rank == 0) MPI_Publish_name("ocean", MPI_INFO_NULL, port);
  look_up("published");
  if (rank == 0) MPI_Unpublish_name("ocean", MPI_INFO_NULL, port);
  look_up("after");
}

/* The last rank aborts while the others wait for it, with nothing flushed. */
static void abort_with(int code) {
  if (rank == 0) printf("last words\n");
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == size - 1) MPI_Abort(MPI_COMM_WORLD, code);
  for (;;) pause();
}

static void join(MPI_Comm other, int is_child) {
  MPI_Comm all;
  MPI_Intercomm_merge(other, is_child, &all);
  int members = sum_of(1, all);
  if (!is_child && rank == 0) printf("members=%d\n", members);
  MPI_Comm_free(&all);
  MPI_Comm_disconnect(&other);
}

static void spawn(const char* program, char* step, char* arg) {
  char* arguments[] = {step, arg, NULL};
  MPI_Comm children;
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  if (MPI_Comm_spawn(program, arguments, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &children,
                     MPI_ERRCODES_IGNORE) == MPI_SUCCESS) {
    join(children, 0);
  } else if (rank == 0) {
    printf("spawn failed\n");
  }
}

static void child(void) {
  MPI_Comm parent;
  MPI_Comm_get_parent(&parent);
  join(parent, 1);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  self = argv[0];
  const char* step = argc > 1 ? argv[1] : "hello";
  char* arg = argc > 2 ? argv[2] : "";
#define IS(text) (strcmp(step, text) == 0)
  // clang-format off
  if (IS("hello")) hello();
  else if (IS("collectives")) collectives();
  else if (IS("appnum")) appnum();
  else if (IS("names")) names();
  else if (IS("abort")) abort_with(atoi(arg));
  else if (IS("spawn")) spawn(self, "child", NULL);
  else if (IS("spawn-abort")) spawn(self, "abort", arg);
  else if (IS("spawn-program")) spawn(arg, NULL, NULL);
  else if (IS("child")) child();
  else return 99;
  // clang-format on
  MPI_Finalize();
  return 0;
}
