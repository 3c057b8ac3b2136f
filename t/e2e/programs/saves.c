/* saves [SIGNAL]: starts a worker, prints "ready", and waits for that signal (default: SIGTERM). It
 * then prints "saving", waits for the file "go", tells what it has seen, and exits with 85.
 * With CHECKPOINT set, it also writes to that file. With CATCH_QUIT set, it catches SIGQUIT, as
 * Fortran's runtime does. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile sig_atomic_t signals_seen;

static void note_signal(int number) {
  (void)number;
  ++signals_seen;
}

int main(int argc, char** argv) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  const pid_t worker = fork();
  if (worker == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    pause();
    return 0;
  }
  signal(argc > 1 ? (int)strtol(argv[1], NULL, 10) : SIGTERM, note_signal);
  if (getenv("CATCH_QUIT") != NULL) signal(SIGQUIT, note_signal);
  puts("ready");
  while (signals_seen == 0) usleep(10000);
  puts("saving");
  while (access("go", F_OK) != 0) usleep(10000);
  const char* path = getenv("CHECKPOINT");
  FILE* checkpoint = path != NULL ? fopen(path, "w") : NULL;
  if (checkpoint != NULL) fputs("state", checkpoint);
  const int worker_lives = waitpid(worker, NULL, WNOHANG) == 0;
  printf("saved after %d signal, worker %s\n", signals_seen, worker_lives ? "alive" : "dead");
  return 85;
}
