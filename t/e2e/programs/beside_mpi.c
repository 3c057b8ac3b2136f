/* libupmi and an MPI library in one process, started and ended in the order that is given.
 *
 *   beside_mpi LETTERS    M and m init and finalize MPI; U and u one client; V and v another
 *                         S opens sockets, in which nothing must arrive
 *
 * After each letter, whatever is open sums the ranks' numbers. A client that fails is dropped, so
 * that MPI can show that it is unharmed. Rank 0 prints what worked and what did not. */
#include <ctype.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <upmi/upmi.h>

enum { RANKS = 2, PAIRS = 16 };

static int rank = -1;
static char refusals[8192];

static void drop(upmi_client** client, const upmi_error* error) {
  static int used;
  used += snprintf(refusals + used, sizeof refusals - used, "refused: %s\n", error->text);
  upmi_destroy(*client);
  *client = NULL;
}

/* Each round has numbers of its own, so that no stale or foreign value can pass. */
static int use_client(upmi_client** client, int round) {
  if (*client == NULL) return 0;
  upmi_error error;
  rank = upmi_rank(*client);
  const int mine = round + rank;
  int all[RANKS];
  if (upmi_size(*client) != RANKS) exit(3);
  if (upmi_allgather(*client, &mine, sizeof mine, all, &error) != UPMI_OK) {
    drop(client, &error);
    return 0;
  }
  if (all[0] != round || all[1] != round + 1) exit(4);
  return 1;
}

static int use_mpi(void) {
  int sum = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const int mine = rank + 1;
  MPI_Allreduce(&mine, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  if (sum != RANKS * (RANKS + 1) / 2) exit(5);
  return 1;
}

int main(int argc, char** argv) {
  upmi_client* clients[2] = {NULL, NULL};
  upmi_error error;
  int in_mpi = 0;
  int mpi_worked = 0;
  int clients_worked = 0;
  int round = 0;
  int sockets[2 * PAIRS];
  int socket_count = 0;
  for (const char* letter = argc > 1 ? argv[1] : ""; *letter != '\0'; ++letter) {
    upmi_client** client = &clients[tolower(*letter) == 'v'];
    if (*letter == 'M' || *letter == 'm') {
      in_mpi = *letter == 'M';
      if ((in_mpi ? MPI_Init(NULL, NULL) : MPI_Finalize()) != MPI_SUCCESS) return 6;
    } else if (*letter == 'S') {
      for (; socket_count < 2 * PAIRS; socket_count += 2) {
        if (socketpair(AF_UNIX, SOCK_STREAM, 0, &sockets[socket_count]) != 0) return 7;
      }
    } else if (isupper(*letter)) {
      if (upmi_init(NULL, client, &error) != UPMI_OK) drop(client, &error);
    } else if (*client != NULL && upmi_finalize(*client, &error) != UPMI_OK) {
      drop(client, &error);
    } else {
      upmi_destroy(*client);
      *client = NULL;
    }
    if (in_mpi) mpi_worked |= use_mpi();
    for (int i = 0; i < 2; ++i) clients_worked |= use_client(&clients[i], round += 10);
  }
  for (char byte; socket_count > 0;) {
    if (recv(sockets[--socket_count], &byte, 1, MSG_DONTWAIT) >= 0) return 8;
  }
  if (rank == 0) printf("mpi=%d upmi=%d\n%s", mpi_worked, clients_worked, refusals);
  return 0;
}
