/* thread_pool SECONDS HELPERS [idle]: works with OpenMP's threads for that long, or until the file
 * "go" exists. With "idle" it sleeps instead. Each of the HELPERS further threads wakes every
 * millisecond, and does nothing. */
#include <omp.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static void* help(void* unused) {
  for (;;) usleep(1000);
  return unused;
}

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  for (int i = 0; i < atoi(argv[2]); ++i) {
    pthread_t helper;
    pthread_create(&helper, NULL, help, NULL);
  }
  if (argc > 3) return (int)sleep(atoi(argv[1]));
  const double end = omp_get_wtime() + atof(argv[1]);
  while (omp_get_wtime() < end && access("go", F_OK) != 0) {
#pragma omp parallel
    for (volatile int i = 0; i < 1000000; ++i) continue;
  }
  return 0;
}
