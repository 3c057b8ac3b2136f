! Crashes, upon which gfortran's runtime prints a backtrace and raises the signal again.
program crashes
  integer, pointer, volatile :: nowhere => null()
  nowhere = 1 ! at: store
end program
