/* A program written for PMI-2, which must run the same on Slurm's library and on the drop-in.
 *
 *   libpmi2_user [abort | names | spawn | child | null-outputs] */
#include <pmi2.h>
#include <stdio.h>
#include <string.h>

static void expect(int holds, const char* what) {
  if (!holds) PMI2_Abort(1, what);
}
#define EXPECT(condition) expect(condition, #condition)

static int rank;
static int size;

static void exchange(void) {
  char key[32];
  char value[64];
  char got[PMI2_MAX_VALLEN];
  int length = 0;
  sprintf(key, "card-%d", rank);
  sprintf(value, "rank %d a=b", rank);
  EXPECT(PMI2_KVS_Put(key, value) == PMI2_SUCCESS && PMI2_KVS_Fence() == PMI2_SUCCESS);
  for (int peer = 0; peer < size; ++peer) {
    sprintf(key, "card-%d", peer);
    sprintf(value, "rank %d a=b", peer);
    EXPECT(PMI2_KVS_Get(NULL, peer, key, got, sizeof got, &length) == PMI2_SUCCESS);
    EXPECT(strcmp(got, value) == 0 && length == (int)strlen(value));
  }
  EXPECT(PMI2_KVS_Get(NULL, PMI2_ID_NULL, key, got, 5, &length) == PMI2_SUCCESS);
  EXPECT(length == -(int)strlen(value));

  int found = 0;
  EXPECT(PMI2_Info_GetJobAttr("PMI_process_mapping", got, sizeof got, &found) == 0 && found);
  sprintf(key, "attribute-%d", rank);
  EXPECT(PMI2_Info_PutNodeAttr(key, "3") == PMI2_SUCCESS);
  EXPECT(PMI2_Info_GetNodeAttr(key, got, sizeof got, &found, 1) == 0 && strcmp(got, "3") == 0);
  EXPECT(PMI2_Info_GetNodeAttr("absent", got, sizeof got, &found, 0) == 0 && !found);

  char left[64];
  char right[64];
  int position = -1;
  int ranks = 0;
  int reported_size = 0;
  sprintf(value, "r%d", rank);
  EXPECT(PMIX_Ring(value, &position, &ranks, left, right, sizeof left) == PMI2_SUCCESS);
  EXPECT(PMI2_Info_GetSize(&reported_size) == PMI2_SUCCESS && reported_size == size);
  printf("rank %d of %d, between %s and %s\n", position, ranks, left, right);
}

static void names(void) {
  char port[64];
  if (rank != 0) return;
  EXPECT(PMI2_Nameserv_publish("service", NULL, "port-1") == PMI2_SUCCESS);
  EXPECT(PMI2_Nameserv_lookup("service", NULL, port, sizeof port) == PMI2_SUCCESS);
  EXPECT(strcmp(port, "port-1") == 0);
  EXPECT(PMI2_Nameserv_unpublish("service", NULL) == PMI2_SUCCESS);
  EXPECT(PMI2_Nameserv_lookup("service", NULL, port, sizeof port) != PMI2_SUCCESS);
}

static void spawn(const char* program) {
  const char* arguments[] = {"child"};
  const char** argvs[] = {arguments};
  const MPID_Info preput = {.key = "from", .value = "the-parent"};
  const MPID_Info* preputs[] = {&preput};
  const int count = 2;
  int argc = 1;
  int errors[2];
  char job[256] = "";
  EXPECT(PMI2_Job_Spawn(1, &program, &argc, argvs, &count, NULL, NULL, 1, preputs, job, sizeof job,
                        errors) == PMI2_SUCCESS);
  EXPECT(*job != '\0');
}

/* Flux's library allows this, and Slurm's does not. */
static int null_outputs(void) {
  char value[64];
  EXPECT(PMI2_Init(NULL, NULL, NULL, NULL) == PMI2_SUCCESS);
  EXPECT(PMI2_KVS_Put("key", "value") == PMI2_SUCCESS && PMI2_KVS_Fence() == PMI2_SUCCESS);
  EXPECT(PMI2_Info_GetJobAttr("PMI_process_mapping", value, sizeof value, NULL) == PMI2_SUCCESS);
  EXPECT(PMI2_Info_GetJobAttr("absent", value, sizeof value, NULL) != PMI2_SUCCESS);
  EXPECT(PMI2_KVS_Get(NULL, PMI2_ID_NULL, "key", value, 3, NULL) != PMI2_SUCCESS);
  EXPECT(PMI2_KVS_Get(NULL, PMI2_ID_NULL, "key", value, sizeof value, NULL) == PMI2_SUCCESS);
  printf("found %s\n", value);
  return PMI2_Finalize();
}

int main(int argc, char** argv) {
  const char* mode = argc > 1 ? argv[1] : "";
  if (strcmp(mode, "null-outputs") == 0) return null_outputs();
  int spawned = -1;
  int appnum = -1;
  if (PMI2_Init(&spawned, &size, &rank, &appnum) != PMI2_SUCCESS) PMI2_Abort(1, "cannot init");

  if (strcmp(mode, "abort") == 0 && rank == 1) PMI2_Abort(7, "giving up");
  if (strcmp(mode, "names") == 0) names();
  if (strcmp(mode, "spawn") == 0 && rank == 0) spawn(argv[0]);
  if (strcmp(mode, "child") == 0) {
    char from[64];
    int length = 0;
    EXPECT(spawned && PMI2_KVS_Get(NULL, PMI2_ID_NULL, "from", from, sizeof from, &length) == 0);
    printf("child of %s\n", from);
  }
  exchange();
  return PMI2_Finalize();
}
