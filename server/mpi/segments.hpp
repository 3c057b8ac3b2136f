// The shared memory that MPI libraries leave in /dev/shm when their ranks are killed.
#pragma once

#include <ctime>
#include <set>
#include <string>

namespace upmi::mpi {

// Most of these files have random names, which do not tell whose they are. A file is this job's if
// a process of the job has it open or mapped.
class Segments {
 public:
  // Call before anything ends the ranks.
  void note_those_in_use();
  // Removes the noted files, unless another job still uses them.
  void remove() const;

 private:
  std::time_t began_ = std::time(nullptr);
  std::set<std::string> paths_;
};

}  // namespace upmi::mpi
