/* A PMIx rank that does what its arguments say, and prints each outcome as "RANK STEP: OUTCOME".
 *
 * "2:STEP" runs on rank 2 only, and "^2:STEP" on the others. A step's arguments follow "=" and are
 * joined by "/". A set of ranks is "0,2", "all", "team", which is the group that the caller has
 * constructed, or "family": the caller with its parent's or its last children's namespace. The
 * steps after "--" are for the children that it spawns.
 */
#define _GNU_SOURCE
#include <pmix.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST = 64 };

static pmix_proc_t self;
static pmix_nspace_t relatives;
static char* program;
static char** childrens_argv;
static pmix_info_t info[8];
static size_t infos;
static char detail[256];
static size_t context; /* Of the last group that was constructed. */

static void add(const char* key, const void* value, pmix_data_type_t type) {
  PMIx_Info_load(&info[infos++], key, value, type);
}

static void add_flag(const char* key) { add(key, &(bool){true}, PMIX_BOOL); }

static void add_timeout(const char* seconds) {
  if (seconds) add(PMIX_TIMEOUT, &(int){atoi(seconds)}, PMIX_INT);
}

static size_t read_set(char* text, pmix_proc_t set[MOST]) {
  PMIX_LOAD_PROCID(&set[0], self.nspace, PMIX_RANK_WILDCARD);
  PMIX_LOAD_PROCID(&set[1], relatives, PMIX_RANK_WILDCARD);
  if (!text || strcmp(text, "all") == 0) return 1;
  if (strcmp(text, "family") == 0) return 2;
  if (strcmp(text, "team") == 0) {
    PMIX_LOAD_NSPACE(set[0].nspace, text);
    return 1;
  }
  size_t count = 0;
  for (char* rank; (rank = strsep(&text, ",")); count++) {
    PMIX_LOAD_PROCID(&set[count], self.nspace, atoi(rank));
  }
  return count;
}

static pmix_status_t init(void) {
  pmix_status_t status = PMIx_Init(&self, NULL, 0);
  pmix_proc_t job;
  pmix_value_t* parent;
  PMIX_LOAD_PROCID(&job, self.nspace, PMIX_RANK_WILDCARD);
  add_flag(PMIX_OPTIONAL);
  if (status == PMIX_SUCCESS &&
      PMIx_Get(&job, PMIX_PARENT_ID, info, infos, &parent) == PMIX_SUCCESS) {
    PMIX_LOAD_NSPACE(relatives, parent->data.proc->nspace);
  }
  return status;
}

static pmix_status_t put(char* text, const char* key) {
  pmix_value_t value = {.type = PMIX_STRING, .data.string = text};
  PMIx_Put(PMIX_GLOBAL, key ? key : "card", &value);
  return PMIx_Commit();
}

static pmix_status_t get(const char* nspace, char** args) {
  pmix_proc_t owner;
  pmix_value_t* value;
  PMIX_LOAD_PROCID(&owner, nspace, atoi(args[0]));
  add_timeout(args[1]);
  pmix_status_t status = PMIx_Get(&owner, "card", info, infos, &value);
  if (status == PMIX_SUCCESS) snprintf(detail, sizeof detail, " %s", value->data.string);
  return status;
}

/* Open MPI reads this when it first needs the topology, if it cannot map the shared copy. */
static pmix_status_t get_topology(void) {
  pmix_proc_t job;
  pmix_value_t* xml;
  PMIX_LOAD_PROCID(&job, self.nspace, PMIX_RANK_WILDCARD);
  add_flag(PMIX_IMMEDIATE);
  pmix_status_t status = PMIx_Get(&job, PMIX_HWLOC_XML_V2, info, infos, &xml);
  if (status == PMIX_SUCCESS) snprintf(detail, sizeof detail, " %.5s", xml->data.string);
  return status;
}

static pmix_status_t publish(const char* key) {
  add(key, &(double){2.5}, PMIX_DOUBLE);
  return PMIx_Publish(info, infos);
}

static pmix_status_t look_up(char** args) {
  pmix_pdata_t found = {0};
  PMIX_LOAD_KEY(found.key, args[0]);
  add_flag(PMIX_WAIT);
  add_timeout(args[1]);
  pmix_status_t status = PMIx_Lookup(&found, 1, info, infos);
  if (status == PMIX_SUCCESS && found.value.type == PMIX_DOUBLE) {
    snprintf(detail, sizeof detail, " %g from %u", found.value.data.dval, found.proc.rank);
  }
  return status;
}

static void* publish_when_told(void* key) {
  pmix_info_t item;
  while (access("go", F_OK) != 0) poll(NULL, 0, 100);
  PMIx_Info_load(&item, key, &(double){2.5}, PMIX_DOUBLE);
  PMIx_Publish(&item, 1);
  return NULL;
}

/* COUNT/HOST/TIMES */
static pmix_status_t spawn(char** args) {
  pmix_app_t app = {.cmd = program, .argv = childrens_argv, .maxprocs = atoi(args[0])};
  if (args[1] && *args[1]) add(PMIX_HOST, args[1], PMIX_STRING);
  pmix_status_t status = PMIX_SUCCESS;
  for (int left = args[2] ? atoi(args[2]) : 1; left > 0 && status == PMIX_SUCCESS; left--) {
    pmix_proc_t family[MOST];
    /* libpmix 5 refuses an empty array. */
    status = PMIx_Spawn(infos ? info : NULL, infos, &app, 1, relatives);
    if (args[2] && status == PMIX_SUCCESS)
      status = PMIx_Fence(family, read_set("family", family), NULL, 0);
  }
  return status;
}

/* As Open MPI does, each member brings a number to the group: 100 and its rank. */
static pmix_status_t construct(pmix_proc_t* set, size_t size) {
  pmix_info_t number, *results;
  size_t count = 0;
  PMIx_Info_load(&number, PMIX_GROUP_LOCAL_CID, &(size_t){100 + self.rank}, PMIX_SIZE);
  add(PMIX_GROUP_INFO, &(pmix_data_array_t){PMIX_INFO, 1, &number}, PMIX_DATA_ARRAY);
  add_flag(PMIX_GROUP_ASSIGN_CONTEXT_ID);
  pmix_status_t status = PMIx_Group_construct("team", set, size, info, infos, &results, &count);
  for (size_t i = 0; status == PMIX_SUCCESS && i < count; i++) {
    if (strcmp(results[i].key, PMIX_GROUP_CONTEXT_ID) == 0) context = results[i].value.data.size;
  }
  return status;
}

static pmix_status_t get_number(const char* rank) {
  pmix_proc_t owner;
  pmix_value_t* value;
  PMIX_LOAD_PROCID(&owner, self.nspace, atoi(rank));
  add(PMIX_GROUP_CONTEXT_ID, &context, PMIX_SIZE);
  info[0].flags |= PMIX_INFO_QUALIFIER;
  pmix_status_t status = PMIx_Get(&owner, PMIX_GROUP_LOCAL_CID, info, infos, &value);
  if (status == PMIX_SUCCESS) snprintf(detail, sizeof detail, " %zu", value->data.size);
  return status;
}

static pmix_status_t meet(const char* name, char** args) {
  pmix_proc_t set[MOST];
  size_t size = read_set(args[0], set);
  add_timeout(args[1]);
  if (strcmp(name, "connect") == 0) return PMIx_Connect(set, size, info, infos);
  if (strcmp(name, "disconnect") == 0) return PMIx_Disconnect(set, size, info, infos);
  if (strcmp(name, "collect") == 0) add_flag(PMIX_COLLECT_DATA);
  if (strcmp(name, "construct") == 0) return construct(set, size);
  return PMIx_Fence(set, size, info, infos);
}

static pmix_status_t control_job(void) {
  pmix_info_t* results;
  size_t count;
  add_flag(PMIX_JOB_CTRL_PAUSE);
  return PMIx_Job_control(&self, 1, info, infos, &results, &count);
}

static pmix_status_t run(const char* name, char** args) {
#define IS(text) (strcmp(name, text) == 0)
  pthread_t thread;
  // clang-format off
  if (IS("init")) return init();
  if (IS("finalize")) return PMIx_Finalize(NULL, 0);
  if (IS("abort")) return PMIx_Abort(atoi(args[0]), NULL, NULL, 0);
  if (IS("put")) return put(args[0], args[1]);
  if (IS("get")) return get(self.nspace, args);
  if (IS("get-relative")) return get(relatives, args);
  if (IS("get-number")) return get_number(args[0]);
  if (IS("get-topology")) return get_topology();
  if (IS("publish")) return publish(args[0]);
  if (IS("publish-later")) return pthread_create(&thread, NULL, publish_when_told, args[0]);
  if (IS("lookup")) return look_up(args);
  if (IS("spawn")) return spawn(args);
  if (IS("destruct")) return PMIx_Group_destruct("team", NULL, 0);
  if (IS("control")) return control_job();
  if (IS("host")) return gethostname(strcpy(detail, " ") + 1, sizeof detail - 2);
  if (IS("touch")) return fclose(fopen(args[0], "w"));
  if (IS("exit")) _exit(atoi(args[0]));
  if (IS("hold")) for (;;) pause();
  if (IS("await")) while (access(args[0], F_OK) != 0) usleep(10000);
  // clang-format on
  return IS("await") ? PMIX_SUCCESS : meet(name, args);
}

/* The statuses that tests expect. Each version of libpmix spells them in its own way. */
static const char* status_name(pmix_status_t status) {
  if (status == PMIX_SUCCESS) return "SUCCESS";
  if (status == PMIX_ERR_TIMEOUT) return "TIMEOUT";
  if (status == PMIX_ERR_BAD_PARAM) return "BAD-PARAM";
  if (status == PMIX_ERR_NOT_FOUND) return "NOT-FOUND";
  if (status == PMIX_ERR_NOT_SUPPORTED) return "NOT-SUPPORTED";
  if (status == PMIX_ERR_JOB_FAILED_TO_LAUNCH) return "JOB FAILED TO LAUNCH";
  if (status == PMIX_ERR_PROC_TERM_WO_SYNC) return "PROC TERMINATED WITHOUT SYNC";
  return PMIx_Error_string(status);
}

int main(int argc, char** argv) {
  const int rank = atoi(getenv("PMIX_RANK") ? getenv("PMIX_RANK") : "0");
  int end = 1;
  while (end < argc && strcmp(argv[end], "--") != 0) end++;
  program = argv[0];
  childrens_argv = argv + end;
  if (end < argc) *childrens_argv = program;
  const int quiet = getenv("QUIET") != NULL;
  for (int i = 1; i < end; i++) {
    char *step = argv[i], *rest, *args[4] = {0};
    const int negate = *step == '^';
    const long chosen = strtol(step + negate, &rest, 10);
    if (*rest == ':' && (chosen == rank) == negate) continue;
    if (*rest == ':') step = rest + 1;
    const char* name = strsep(&step, "=");
    for (int n = 0; n < 3; n++) args[n] = strsep(&step, "/");
    infos = 0;
    *detail = 0;
    const pmix_status_t status = run(name, args);
    if (quiet && status == PMIX_SUCCESS) continue;
    dprintf(STDOUT_FILENO, "%s%d %s: %s%s\n", strchr(self.nspace, '@') ? "child " : "", rank, name,
            status_name(status), detail);
  }
  return 0;
}
