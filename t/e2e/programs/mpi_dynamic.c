/* What MPI programs ask of their launcher besides being started. The first argument says what. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int rank;

static void print_universe(void) {
  int *size, known;
  MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_UNIVERSE_SIZE, &size, &known);
  if (rank == 0) printf("universe=%d\n", known ? *size : -1);
}

static void print_info(const char* key) {
  char value[MPI_MAX_INFO_VAL] = "";
  int found;
  MPI_Info_get(MPI_INFO_ENV, key, sizeof value - 1, value, &found);
  if (rank == 0) printf("%s=%s\n", key, value);
}

/* Rank 0 accepts, and rank 1 connects unless it is to forget that. */
static void connect_two(int forget) {
  char port[MPI_MAX_PORT_NAME] = "";
  MPI_Comm link;
  if (rank == 0) MPI_Open_port(MPI_INFO_NULL, port);
  MPI_Bcast(port, sizeof port, MPI_CHAR, 0, MPI_COMM_WORLD);
  if (rank > 0 && forget) return;
  if (rank == 0) MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &link);
  if (rank > 0) MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &link);
  MPI_Barrier(link);
  MPI_Comm_disconnect(&link);
  printf("connected\n");
}

/* PROGRAM [KEY VALUE]... */
static void spawn_two(char** args) {
  MPI_Comm children;
  MPI_Info info;
  MPI_Info_create(&info);
  for (char** key = args + 1; *key; key += 2) MPI_Info_set(info, key[0], key[1]);
  MPI_Comm_spawn(args[0], (char*[]){"child", NULL}, 2, info, 0, MPI_COMM_WORLD, &children,
                 MPI_ERRCODES_IGNORE);
  MPI_Barrier(children);
  MPI_Comm_disconnect(&children);
}

static void be_child(void) {
  char host[256], folder[4096];
  MPI_Comm parents;
  MPI_Comm_get_parent(&parents);
  gethostname(host, sizeof host);
  printf("child on %s in %s\n", host, getcwd(folder, sizeof folder));
  MPI_Barrier(parents);
  MPI_Comm_disconnect(&parents);
}

#ifdef OPEN_MPI
static void print_socket_size(void) {
  MPI_Comm near;
  int size = 0;
  MPI_Comm_split_type(MPI_COMM_WORLD, OMPI_COMM_TYPE_SOCKET, 0, MPI_INFO_NULL, &near);
  if (near != MPI_COMM_NULL) MPI_Comm_size(near, &size);
  if (rank == 0) printf("socket=%d\n", size);
}
#endif

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
static int use_a_session(void) {
  MPI_Session session;
  MPI_Group group;
  MPI_Comm comm;
  int one = 1, sum;
  MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
  MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
  MPI_Comm_create_from_group(group, "all", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
  MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, comm);
  printf("members=%d\n", sum);
  MPI_Comm_free(&comm);
  MPI_Group_free(&group);
  return MPI_Session_finalize(&session);
}
#else
static int use_a_session(void) { return 1; }
#endif

int main(int argc, char** argv) {
#define IS(text) (argc > 1 && strcmp(argv[1], text) == 0)
  if (IS("session")) return use_a_session();
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (IS("universe")) print_universe();
  if (IS("connect") || IS("accept")) connect_two(IS("accept"));
  if (IS("spawn")) spawn_two(argv + 2);
  if (IS("child")) be_child();
  if (IS("bad-rank")) MPI_Send(&rank, 1, MPI_INT, 99, 0, MPI_COMM_WORLD);
  if (IS("helper") && rank == 0) printf("helper=%d\n", system(argv[0]));
  if (IS("helper")) MPI_Barrier(MPI_COMM_WORLD);
  for (int i = 2; IS("info") && i < argc; i++) print_info(argv[i]);
#ifdef OPEN_MPI
  if (IS("socket")) print_socket_size();
#endif
  return MPI_Finalize();
}
