/* Threads that init at once, and then call the libpmi drop-in while one of them finalizes. */
#include <pmi.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { thread_count = 4, rounds = 100 };

static pthread_barrier_t together;

static void* call_until_finalized(void* finalizes) {
  int spawned = 0;
  pthread_barrier_wait(&together);
  if (PMI_Init(&spawned) != PMI_SUCCESS) exit(2);
  pthread_barrier_wait(&together);
  if (finalizes != NULL && PMI_Finalize() != PMI_SUCCESS) exit(3);
  char name[256];
  while (PMI_KVS_Get_my_name(name, sizeof name) == PMI_SUCCESS) {
    if (strncmp(name, "upmi-", 5) != 0) exit(4);
  }
  return NULL;
}

int main(void) {
  pthread_barrier_init(&together, NULL, thread_count);
  for (int round = 0; round < rounds; ++round) {
    pthread_t threads[thread_count];
    for (int i = 0; i < thread_count; ++i) {
      pthread_create(&threads[i], NULL, call_until_finalized, i == 0 ? &together : NULL);
    }
    for (int i = 0; i < thread_count; ++i) pthread_join(threads[i], NULL);
  }
  return 0;
}
