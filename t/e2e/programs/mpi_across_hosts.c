/* Sums the ranks and counts the hosts that MPI sees. Then, with "abort", the last rank aborts;
 * with "hold", every rank says so and waits to be killed.
 */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char** argv) {
  const char* ending = argc > 1 ? argv[1] : "";
  int rank, size, local_rank;
  MPI_Comm host;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &host);
  MPI_Comm_rank(host, &local_rank);

  int own[] = {rank, local_rank == 0}, total[2];
  MPI_Allreduce(own, total, 2, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  setlinebuf(stdout);
  if (rank == 0) printf("size=%d sum=%d hosts=%d\n", size, total[0], total[1]);

  if (strcmp(ending, "abort") == 0 && rank == size - 1) MPI_Abort(MPI_COMM_WORLD, 7);
  if (*ending) {
    puts("holding");
    for (;;) pause();
  }
  MPI_Comm_free(&host);
  return MPI_Finalize();
}
