/* Rank 1 waits in one library's barrier, and rank 0 in the other's. That is no deadlock, because an
 * event loop of rank 1 enters the other barrier too, once the standard input has ended.
 *
 *   event_loop main      the main thread runs the loop, beside a non-blocking barrier
 *   event_loop thread    a second thread runs the loop, beside MPI_Init */
#include <mpi.h>
#include <pthread.h>
#include <string.h>
#include <sys/epoll.h>
#include <upmi/upmi.h>

static void await_input(void) {
  const int loop = epoll_create1(0);
  struct epoll_event event = {.events = EPOLLIN};
  epoll_ctl(loop, EPOLL_CTL_ADD, 0, &event);
  while (epoll_wait(loop, &event, 1, -1) < 1) continue;
}

static void* enter_later(void* client) {
  await_input();
  upmi_barrier(client, NULL);
  return NULL;
}

int main(int argc, char** argv) {
  upmi_client* client = NULL;
  if (argc != 2 || upmi_init(NULL, &client, NULL) != UPMI_OK) return 2;
  const int runs_loop = upmi_rank(client) == 1;
  if (strcmp(argv[1], "main") == 0) {
    upmi_request* request = NULL;
    if (!runs_loop) MPI_Init(NULL, NULL);
    upmi_ibarrier(client, &request, NULL);
    if (runs_loop) {
      await_input();
      MPI_Init(NULL, NULL);
    }
    upmi_request_free(request);
  } else if (runs_loop) {
    pthread_t thread;
    pthread_create(&thread, NULL, enter_later, client);
    MPI_Init(NULL, NULL);
    pthread_join(thread, NULL);
  } else {
    upmi_barrier(client, NULL);
    MPI_Init(NULL, NULL);
  }
  const upmi_status status = upmi_finalize(client, NULL);
  upmi_destroy(client);
  MPI_Finalize();
  return status;
}
