/* Makes large calls of getrandom, which any stop cuts short, until the file "go" appears. Exits 1
 * if a call returned less, or if a tracer was seen. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

static int is_traced(void) {
  char text[4096] = "";
  FILE* status = fopen("/proc/self/status", "r");
  if (status == NULL) exit(2);
  const size_t size = fread(text, 1, sizeof text - 1, status);
  fclose(status);
  return size > 0 && strstr(text, "TracerPid:\t0\n") == NULL;
}

int main(void) {
  static char bytes[1 << 20];
  while (access("go", F_OK) != 0) {
    for (int i = 0; i < 20000; ++i) bytes[0] = (char)random();
    if (getrandom(bytes, sizeof bytes, 0) != sizeof bytes || is_traced()) return 1;
  }
  return 0;
}
