// A private folder for the files of libpmix and of the ranks' MPI library.
#pragma once

#include <string>

namespace upmi::pmix {

class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();  // Removes all that it holds.

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace upmi::pmix
