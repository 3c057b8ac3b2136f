// A private folder for the files of libpmix and of the ranks' MPI library, and for the topology.
#pragma once

#include <string>

#include "libupmi/base/system.hpp"

namespace upmi::pmix {

// Removes the folders of this user's launchers that were killed. A new Scratch does so too.
void remove_leftovers();

class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();  // Removes all that it holds.

  const std::string& path() const { return path_; }

 private:
  bool create_in(std::string_view parent);

  std::string path_;
  Descriptor lock_;  // Shows others that the folder is in use.
};

}  // namespace upmi::pmix
