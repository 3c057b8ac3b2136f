/* Each rank publishes a greeting, and reads the one of the rank before it.
 *
 *   cc ring.c $(pkg-config --cflags --libs upmi) -o ring
 *   upmi start -n 4 ./ring */
#include <stdio.h>
#include <string.h>
#include <upmi/upmi.h>

int main(void) {
  upmi_client* pmi = NULL;
  upmi_error error;
  /* On failure, abort: a rank that merely exits may leave the others waiting. */
  if (upmi_init(NULL, &pmi, &error) != UPMI_OK) {
    fprintf(stderr, "ring: %s\n", error.text);
    upmi_abort(NULL, 1, "cannot join the job");
  }
  const int rank = upmi_rank(pmi);
  const int previous = (rank + upmi_size(pmi) - 1) % upmi_size(pmi);

  char mine[64];
  snprintf(mine, sizeof mine, "hello from rank %d", rank);

  void* theirs = NULL;
  if (upmi_put(pmi, "greeting", mine, strlen(mine), &error) != UPMI_OK ||
      upmi_barrier(pmi, &error) != UPMI_OK ||
      upmi_get(pmi, previous, "greeting", &theirs, NULL, &error) != UPMI_OK) {
    upmi_abort(pmi, 1, error.text);
  }
  printf("rank %d got \"%s\"\n", rank, (const char*)theirs);
  upmi_free(theirs);

  /* Last, when no peer can be waiting for this rank. Until then, any failure here ends the job. */
  if (upmi_finalize(pmi, &error) != UPMI_OK) upmi_abort(pmi, 1, error.text);
  upmi_destroy(pmi);
  return 0;
}
