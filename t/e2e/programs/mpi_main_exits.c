/* Each rank's main thread leaves through pthread_exit(). Another thread then waits for a message
 * that never comes. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>

static pthread_t main_thread;

static void* carry_on(void* nothing) {
  int word = 0;
  pthread_join(main_thread, NULL);
  puts("ready");
  fflush(stdout);
  MPI_Recv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* at: wait */
  return nothing;
}

int main(void) {
  int level = 0;
  pthread_t other;
  MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level);
  main_thread = pthread_self();
  pthread_create(&other, NULL, carry_on, NULL);
  pthread_exit(NULL);
}
