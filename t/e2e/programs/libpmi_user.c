/* A program written for PMI-1, which must run the same on Slurm's library and on the drop-in.
 *
 *   libpmi_user [abort | names | spawn | child] */
#include <pmi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void expect(int holds, const char* what) {
  if (!holds) PMI_Abort(1, what);
}
#define EXPECT(condition) expect(condition, #condition)

static char job[256];
static int rank;
static int size;

static void card_of(int owner, char* key, char* value) {
  sprintf(key, "card-%d", owner);
  memset(value, 'x', 1023);
  value[1023] = '\0';
  value[sprintf(value, "rank %d; a=b", owner)] = ' ';
}

static void exchange(void) {
  char key[32];
  char value[1024];
  char got[1024];
  card_of(rank, key, value);
  EXPECT(PMI_KVS_Put(job, key, value) == PMI_SUCCESS);
  EXPECT(PMI_KVS_Commit(job) == PMI_SUCCESS && PMI_Barrier() == PMI_SUCCESS);
  for (int peer = 0; peer < size; ++peer) {
    card_of(peer, key, value);
    EXPECT(PMI_KVS_Get(job, key, got, sizeof got) == PMI_SUCCESS && strcmp(got, value) == 0);
  }
  EXPECT(PMI_KVS_Get(job, "absent", got, sizeof got) == PMI_ERR_INVALID_KEY);

  int clique[16];
  int clique_size = 0;
  EXPECT(PMI_Get_clique_size(&clique_size) == PMI_SUCCESS);
  EXPECT(PMI_Get_clique_ranks(clique, 16) == PMI_SUCCESS);
  printf("rank %d of %d, clique of %d from %d\n", rank, size, clique_size, clique[0]);
}

static void names(void) {
  char port[256];
  if (rank == 0) EXPECT(PMI_Publish_name("service", "port-1") == PMI_SUCCESS);
  PMI_Barrier();
  EXPECT(PMI_Lookup_name("service", port) == PMI_SUCCESS && strcmp(port, "port-1") == 0);
  PMI_Barrier();
  if (rank == 0) EXPECT(PMI_Unpublish_name("service") == PMI_SUCCESS);
  PMI_Barrier();
  EXPECT(PMI_Lookup_name("service", port) == PMI_FAIL);
  EXPECT(PMI_Lookup_name("x\ncmd=abort", port) == PMI_ERR_INVALID_ARG);
}

static void spawn(const char* program) {
  const char* arguments[] = {"child", NULL};
  const char** argvs[] = {arguments};
  const PMI_keyval_t preput = {"from", "the-parent"};
  const int count = 2;
  int errors[2];
  EXPECT(PMI_Spawn_multiple(1, &program, argvs, &count, NULL, NULL, 1, &preput, errors) == 0);
}

int main(int argc, char** argv) {
  const char* mode = argc > 1 ? argv[1] : "";
  int spawned = -1;
  if (PMI_Get_rank(&rank) == PMI_SUCCESS && *mode != '\0') return 2;
  if (PMI_Init(&spawned) != PMI_SUCCESS) PMI_Abort(1, "cannot init");
  EXPECT(PMI_Get_rank(&rank) == PMI_SUCCESS && PMI_Get_size(&size) == PMI_SUCCESS);
  EXPECT(PMI_KVS_Get_my_name(job, sizeof job) == PMI_SUCCESS);

  if (strcmp(mode, "abort") == 0 && rank == 1) PMI_Abort(7, "giving up");
  if (strcmp(mode, "names") == 0) names();
  if (strcmp(mode, "spawn") == 0 && rank == 0) spawn(argv[0]);
  if (strcmp(mode, "child") == 0) {
    char from[64];
    EXPECT(spawned == PMI_TRUE && PMI_KVS_Get(job, "from", from, sizeof from) == PMI_SUCCESS);
    printf("child of %s\n", from);
  }
  exchange();
  return PMI_Finalize();
}
