/* A scriptable rank on Slurm's own libpmi2. Steps are written as for t/support/probe.c, with commas
 * between arguments. It initialises first, and prints each answer as "RANK< ...".
 */
#define _GNU_SOURCE
#include <slurm/pmi2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int rank, size, spawned, appnum;
static char job[256], value[PMI2_MAX_VALLEN + 1];

static void check(const char* what, int status) {
  if (status == PMI2_SUCCESS) return;
  fprintf(stderr, "pmi2_steps: %s failed with %d\n", what, status);
  _exit(99);
}

static void answer(int found, const char* text) { printf("%d< %s\n", rank, found ? text : "none"); }

static void get(const char* key) {
  int length;
  answer(!PMI2_KVS_Get(job, PMI2_ID_NULL, key, value, sizeof value, &length), value);
}

static void node_attribute(const char* key, int wait) {
  int found;
  check("getnodeattr", PMI2_Info_GetNodeAttr(key, value, sizeof value, &found, wait));
  answer(found, value);
}

static void job_attribute(const char* key) {
  int found;
  check("getjobattr", PMI2_Info_GetJobAttr(key, value, sizeof value, &found));
  answer(found, value);
}

static void ring(void) {
  char own[32], left[32], right[32];
  int position, count;
  snprintf(own, sizeof own, "r%d", rank);
  check("ring", PMIX_Ring(own, &position, &count, left, right, sizeof left));
  printf("%d< %d of %d between %s and %s\n", rank, position, count, left, right);
}

/* spawn=COUNT,PROGRAM,ARGUMENT...: the children find "greeting" in their store. */
static void spawn(int count, char* words) {
  const char* program = strsep(&words, ",");
  const char* arguments[16];
  const char** lists[] = {arguments};
  int argc = 0, no_info = 0, errors[16];
  while (words && argc < 16) arguments[argc++] = strsep(&words, ",");
  char key[] = "greeting", text[] = "from the parent";
  const struct MPID_Info greeting = {.key = key, .value = text};
  const struct MPID_Info *preput[] = {&greeting}, *info[] = {NULL};
  int status = PMI2_Job_Spawn(1, &program, &argc, lists, &count, &no_info, info, 1, preput, value,
                              sizeof value, errors);
  answer(status == PMI2_SUCCESS, value);
}

static void run(const char* name, const char* first, char* rest) {
#define IS(text) (strcmp(name, text) == 0)
  // clang-format off
  if (IS("who")) printf("%d< size=%d appnum=%d spawned=%d job=%s\n", rank, size, appnum, spawned, job);
  else if (IS("put")) check(name, PMI2_KVS_Put(first, rest));
  else if (IS("fence")) check(name, PMI2_KVS_Fence());
  else if (IS("get")) get(first);
  else if (IS("node-put")) check(name, PMI2_Info_PutNodeAttr(first, rest));
  else if (IS("node-get")) node_attribute(first, 0);
  else if (IS("node-wait")) node_attribute(first, 1);
  else if (IS("job-get")) job_attribute(first);
  else if (IS("ring")) ring();
  else if (IS("publish")) answer(!PMI2_Nameserv_publish(first, NULL, rest), "published");
  else if (IS("lookup")) answer(!PMI2_Nameserv_lookup(first, NULL, value, sizeof value), value);
  else if (IS("unpublish")) answer(!PMI2_Nameserv_unpublish(first, NULL), "unpublished");
  else if (IS("spawn")) spawn(atoi(first), rest);
  else if (IS("abort")) PMI2_Abort(1, first);
  else if (IS("finalize")) check(name, PMI2_Finalize());
  else if (IS("exit")) _exit(atoi(first));
  else if (IS("sleep")) usleep(atoi(first) * 1000);
  else if (IS("hold")) for (;;) pause();
  else check(name, -1);
  // clang-format on
}

int main(int argc, char** argv) {
  setlinebuf(stdout);
  check("init", PMI2_Init(&spawned, &size, &rank, &appnum));
  check("getid", PMI2_Job_GetId(job, sizeof job));
  for (int i = 1; i < argc; i++) {
    char *step = argv[i], *end;
    int negate = *step == '^';
    long chosen = strtol(step + negate, &end, 10);
    if (*end == ':') {
      if ((chosen == rank) == negate) continue;
      step = end + 1;
    }
    const char* name = strsep(&step, "=");
    const char* first = step ? strsep(&step, ",") : "";
    run(name, first, step);
  }
  return 0;
}
