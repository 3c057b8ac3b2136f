/* Stands in for Cray's libpmi and libpmi2, with the habits that matter: it dies when loaded
 * outside its launcher, takes no "/", ";" or "=" in a value, and prints every miss.
 * The store is the working directory. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int rank;
static int size;

__attribute__((constructor)) static void require_launcher(void) {
  if (getenv("PALS_APID") == NULL) abort();
  rank = atoi(getenv("PALS_RANKID"));
  size = atoi(getenv("MOCK_SIZE"));
}

int PMI2_KVS_Put(const char* key, const char* value) {
  if (strlen(key) >= 64 || strlen(value) >= 1024 || strpbrk(value, "/;=") != NULL) return 6;
  return symlink(value, key) == 0 ? 0 : 4;
}

static int fetch(const char* key, char* value, int capacity) {
  const ssize_t length = readlink(key, value, capacity - 1);
  if (length < 0) return 4;
  value[length] = '\0';
  return 0;
}

int PMI2_KVS_Get(const char* job, int source, const char* key, char* value, int capacity,
                 int* length) {
  (void)job, (void)source;
  const int result = fetch(key, value, capacity);
  if (result != 0) fprintf(stderr, "cray: no key %s\n", key);
  *length = result == 0 ? (int)strlen(value) : 0;
  return result;
}

int PMI2_KVS_Fence(void) {
  static int count;
  char key[64];
  char value[8];
  snprintf(key, sizeof key, "fence-%d-%d", ++count, rank);
  PMI2_KVS_Put(key, "here");
  for (int peer = 0; peer < size; ++peer) {
    snprintf(key, sizeof key, "fence-%d-%d", count, peer);
    while (fetch(key, value, sizeof value) != 0) usleep(1000);
  }
  return 0;
}

static int give(int* out, int number) {
  *out = number;
  return 0;
}

int PMI2_Init(int* spawned, int* job_size, int* job_rank, int* appnum) {
  return give(spawned, 0) | give(job_size, size) | give(job_rank, rank) | give(appnum, 0);
}

int PMI2_Job_GetId(char* id, int capacity) { return snprintf(id, capacity, "cray-job") < 0; }

int PMI2_Info_GetJobAttr(const char* name, char* value, int capacity, int* found) {
  snprintf(value, capacity, "(vector,(0,1,%d))", size);
  return give(found, strcmp(name, "PMI_process_mapping") == 0);
}

/* The launcher ignores it, and it never returns. */
int PMI2_Abort(int flag, const char* message) {
  fprintf(stderr, "cray: abort %d %s\n", flag, message);
  for (;;) pause();
}

int PMI2_Finalize(void) { return 0; }

int PMI_Init(int* spawned) { return give(spawned, 0); }
int PMI_Get_rank(int* out) { return give(out, rank); }
int PMI_Get_size(int* out) { return give(out, size); }
int PMI_KVS_Get_name_length_max(int* out) { return give(out, 256); }
int PMI_KVS_Get_key_length_max(int* out) { return give(out, 64); }
int PMI_KVS_Get_value_length_max(int* out) { return give(out, 1024); }
int PMI_KVS_Get_my_name(char* name, int capacity) { return PMI2_Job_GetId(name, capacity); }
int PMI_KVS_Commit(const char* name) { return name == NULL; }
int PMI_Barrier(void) { return PMI2_KVS_Fence(); }
int PMI_Abort(int code, const char* message) { return PMI2_Abort(code, message); }
int PMI_Finalize(void) { return 0; }

int PMI_KVS_Put(const char* name, const char* key, const char* value) {
  return name == NULL ? 14 : PMI2_KVS_Put(key, value);
}

int PMI_KVS_Get(const char* name, const char* key, char* value, int capacity) {
  int length = 0;
  return PMI2_KVS_Get(name, -1, key, value, capacity, &length);
}
