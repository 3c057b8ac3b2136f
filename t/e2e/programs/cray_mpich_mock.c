/* Stands in for Cray's MPICH and the libraries below it; -DLIB<NAME> picks one, and none the
 * program. Under a launcher that is not Cray's, its PMI makes each rank a job of one. */
#include <stdio.h>
#include <string.h>

int PMI2_Init(int* spawned, int* size, int* rank, int* appnum);
int PMI2_KVS_Put(const char* key, const char* value);
int PMI2_KVS_Fence(void);
int PMI2_KVS_Get(const char* job, int source, const char* key, char* value, int room, int* length);
int PMI2_Info_PutNodeAttr(const char* name, const char* value);
int PMI2_Info_GetNodeAttr(const char* name, char* value, int room, int* found, int waits);
int PMI2_Finalize(void);
int size_of_job(void);

#if defined(LIBPALS) || defined(LIBPMI)
/* Only their places among the libraries matter. */
#elif defined(LIBPMI2)
int PMI2_Init(int* spawned, int* size, int* rank, int* appnum) {
  *size = 1;
  return *spawned = *rank = *appnum = 0;
}
int PMI2_KVS_Fence(void) { return 0; }
int PMI2_Finalize(void) { return 0; }
/* A job of one has nothing to exchange. */
int PMI2_KVS_Put(const char* key, const char* value) { return -1; }
int PMI2_KVS_Get(const char* job, int source, const char* key, char* value, int room, int* length) {
  return -1;
}
int PMI2_Info_PutNodeAttr(const char* name, const char* value) { return -1; }
int PMI2_Info_GetNodeAttr(const char* name, char* value, int room, int* found, int waits) {
  return -1;
}
#elif defined(LIBMPI_CRAY)
void MPIR_Dup_fn(void) {}

/* Cray's MPICH gets keys without naming the job, and broadcasts through a node's attributes. */
static int exchange(int rank) {
  char card[16] = "", word[16] = "";
  int length, found = 0;
  if (rank == 0 && (PMI2_KVS_Put("card", "aaaa") || PMI2_Info_PutNodeAttr("-bcast-1-0", "3830")))
    return -1;
  if (PMI2_KVS_Fence() || PMI2_KVS_Get(NULL, -1, "card", card, sizeof card, &length) ||
      PMI2_Info_GetNodeAttr("-bcast-1-0", word, sizeof word, &found, 1))
    return -1;
  return strcmp(card, "aaaa") || strcmp(word, "3830");
}

int size_of_job(void) {
  int spawned, size, rank, appnum;
  if (PMI2_Init(&spawned, &size, &rank, &appnum) || (size > 1 && exchange(rank))) return -1;
  return PMI2_Finalize() ? -1 : size;
}
#else
int main(void) { return printf("size=%d\n", size_of_job()) < 0; }
#endif
