/* Rank 1 crashes with much memory to dump, and rank 0 exits as soon as that dump has begun. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

char* kept;

int main(void) {
  const char* rank = getenv("UPMI_RANK");
  if (rank != NULL && strcmp(rank, "1") == 0) {
    const size_t size = (size_t)300 << 20;
    kept = malloc(size);
    if (kept != NULL) memset(kept, 1, size);
    abort();
  }
  while (access("core", F_OK) != 0) usleep(100);
  return 3;
}
