/* Stands in for Cray's MPICH and the libraries below it; -DLIB<NAME> picks one, and none the
 * program. Under a launcher that is not Cray's, its PMI makes each rank a job of one. */
#include <stdio.h>

int PMI2_Init(int* spawned, int* size, int* rank, int* appnum);
int PMI2_KVS_Fence(void);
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
#elif defined(LIBMPI_CRAY)
void MPIR_Dup_fn(void) {}
int size_of_job(void) {
  int spawned, size, rank, appnum;
  if (PMI2_Init(&spawned, &size, &rank, &appnum) || PMI2_KVS_Fence() || PMI2_Finalize()) return -1;
  return size;
}
#else
int main(void) { return printf("size=%d\n", size_of_job()) < 0; }
#endif
