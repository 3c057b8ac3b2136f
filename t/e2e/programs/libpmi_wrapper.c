/* Wraps the libpmi of any Slurm, and says whether slurm_init came before PMI_Abort. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

static int is_initialised;

void slurm_init(const char* configuration) {
  ((void (*)(const char*))dlsym(RTLD_NEXT, "slurm_init"))(configuration);
  is_initialised = 1;
}

int PMI_Abort(int code, const char* message) {
  /* A file, since srun drops the output that it has not read when the step is killed. */
  FILE* const record = fopen("abort", "a");
  if (record != NULL) {
    fputs(is_initialised ? "after slurm_init" : "before slurm_init", record);
    fclose(record);
  }
  return ((int (*)(int, const char*))dlsym(RTLD_NEXT, "PMI_Abort"))(code, message);
}
