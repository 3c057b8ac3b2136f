#include "server/mpi/segments.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <memory>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"

namespace upmi::mpi {
namespace {

// Most of these names are random, and do not tell which job a file belongs to.
bool is_named_like_a_segment(std::string_view name) {
  return starts_with_any(
      name, {"mpich_shm_", "mpich_vci_", "mpich_shar_tmp", "Intel_MPI_", "ucx_shm_posix_"});
}

// The kernel grants this lease only if no other process has the file open or mapped.
bool is_unused(const Descriptor& file) {
  // Whoever opens it meanwhile has the kernel send us a signal. SIGIO would be fatal.
  fcntl(file.get(), F_SETSIG, SIGURG);
  return fcntl(file.get(), F_SETLEASE, F_WRLCK) == 0;
}

}  // namespace

void remove_segments(std::time_t since) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing{opendir("/dev/shm"), closedir};
  if (!listing) return;
  const int folder = dirfd(listing.get());
  while (const dirent* entry = readdir(listing.get())) {
    if (!is_named_like_a_segment(entry->d_name)) continue;
    const Descriptor file(
        openat(folder, entry->d_name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    struct stat status {};
    if (fstat(file.get(), &status) == 0 && status.st_uid == geteuid() && status.st_ctime >= since &&
        is_unused(file)) {
      unlinkat(folder, entry->d_name, 0);
    }
  }
}

}  // namespace upmi::mpi
