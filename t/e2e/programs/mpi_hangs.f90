! Rank 2 receives, while the others reduce.
module halo
  use mpi_f08
  implicit none
contains
  subroutine exchange(word)
    integer, intent(out) :: word
    call MPI_Recv(word, 1, MPI_INTEGER, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE) ! at: exchange
    word = word + 1
  end subroutine
end module

subroutine residual(word)
  implicit none
  include "mpif.h"
  integer :: word, total, error
  call MPI_ALLREDUCE(word, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error) ! at: residual
  word = total
end subroutine

program solver
  use halo
  implicit none
  integer :: rank
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  if (rank == 2) then
    call exchange(rank)
  else
    call residual(rank)
  end if
  call MPI_Finalize()
end program
