// Fault-tolerant MPI: the ranks repeat a sum, and go on without any rank that dies.
//
//   mpicc -o survive survive.c          (Open MPI 5)
//   upmi start --with-ft ulfm -n 4 ./survive
#include <mpi.h>
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif
#include <signal.h>
#include <stdio.h>

int main(int argc, char** argv) {
  signal(SIGPIPE, SIG_IGN);  // Open MPI may write to the socket of a dead rank.
  MPI_Init(&argc, &argv);
  MPI_Comm comm;
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  int first_rank, rank, one = 1, ranks = 0;
  MPI_Comm_rank(comm, &first_rank);

  for (int step = 1; step <= 3;) {
    if (step == 2 && first_rank == 1) raise(SIGKILL);

    int done = MPI_Allreduce(&one, &ranks, 1, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS;
    // Only some ranks may see a failure. The revoke frees those that wait for this rank.
    if (!done) MPIX_Comm_revoke(comm);
    if (MPIX_Comm_agree(comm, &done) == MPI_SUCCESS && done) {
      MPI_Comm_rank(comm, &rank);
      if (rank == 0) printf("step %d: %d ranks\n", step, ranks);
      ++step;
    } else {
      MPI_Comm survivors;
      MPIX_Comm_shrink(comm, &survivors);
      MPI_Comm_free(&comm);
      comm = survivors;
    }
  }
  MPI_Comm_free(&comm);
  return MPI_Finalize();
}
