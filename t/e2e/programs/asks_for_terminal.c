/* Asks whether it may use colours, prints a line through stdio, and crashes. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
  puts(isatty(STDERR_FILENO) ? "\033[1mresult\033[0m" : "result");
  return raise(SIGKILL);
}
