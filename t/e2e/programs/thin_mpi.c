/* The bindings of an Open MPI 6: its libmpi has nothing else, and calls libopen_mpi for the work.
 */
#include <mpi.h>

static volatile int calls; /* Counting after a call keeps it from becoming a jump. */

int MPI_Recv(void* buffer, int count, MPI_Datatype type, int source, int tag, MPI_Comm comm,
             MPI_Status* status) {
  const int result = PMPI_Recv(buffer, count, type, source, tag, comm, status);
  ++calls;
  return result;
}

int MPI_Allreduce(const void* in, void* out, int count, MPI_Datatype type, MPI_Op operation,
                  MPI_Comm comm) {
  const int result = PMPI_Allreduce(in, out, count, type, operation, comm);
  ++calls;
  return result;
}
