#include "server/pmix/scratch.hpp"

#include <ftw.h>

#include <cstdio>
#include <cstdlib>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"

namespace upmi::pmix {

// Open MPI maps files of this folder into every rank, so memory is the best place for it.
Scratch::Scratch() {
  const std::string_view chosen = environment_variable("TMPDIR").value_or("");
  for (const std::string_view parent : {{"/dev/shm"}, chosen, std::string_view{"/tmp"}}) {
    if (!parent.starts_with('/')) continue;
    path_ = concat(parent, "/upmi-pmix.XXXXXX");
    if (mkdtemp(path_.data()) != nullptr) return;
  }
  throw SystemError("make a folder for PMIx in /dev/shm, TMPDIR or /tmp");
}

Scratch::~Scratch() {
  const auto remove_entry = [](const char* path, const struct stat*, int, FTW*) {
    std::remove(path);
    return 0;
  };
  constexpr int open_folders = 8;
  nftw(path_.c_str(), remove_entry, open_folders, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

}  // namespace upmi::pmix
