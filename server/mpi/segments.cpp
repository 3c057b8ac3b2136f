#include "server/mpi/segments.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <memory>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/process/children.hpp"
#include "server/process/proc.hpp"

namespace upmi::mpi {
namespace {

// A program's own files in /dev/shm may hold its results, and are left alone.
std::set<std::string> segments_made_since(std::time_t since) {
  std::set<std::string> paths;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing{opendir("/dev/shm"), closedir};
  while (const dirent* entry = listing ? readdir(listing.get()) : nullptr) {
    const std::string_view name = entry->d_name;
    struct stat status {};
    if (starts_with_any(
            name, {"mpich_shm_", "mpich_vci_", "mpich_shar_tmp", "Intel_MPI_", "ucx_shm_posix_"}) &&
        fstatat(dirfd(listing.get()), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        status.st_uid == geteuid() && status.st_ctime >= since) {
      paths.insert(concat("/dev/shm/", name));
    }
  }
  return paths;
}

// The kernel grants this lease only if no other process has the file open or mapped.
bool is_unused(const Descriptor& file) {
  // Whoever opens it meanwhile has the kernel send us a signal. SIGIO would be fatal.
  fcntl(file.get(), F_SETSIG, SIGWINCH);
  return fcntl(file.get(), F_SETLEASE, F_WRLCK) == 0;
}

}  // namespace

void Segments::note_those_in_use() {
  std::set<std::string> unclaimed = segments_made_since(began_);
  std::erase_if(unclaimed, [&](const std::string& path) { return paths_.contains(path); });
  if (unclaimed.empty()) return;
  for (const int pid : process::list_descendants()) {
    std::vector<std::string> used = process::mapped_files(pid);
    for (std::string& path : process::open_files(pid).value_or(std::vector<std::string>{})) {
      used.push_back(std::move(path));
    }
    for (const std::string& path : used) paths_.insert(unclaimed.extract(path));
    if (unclaimed.empty()) return;
  }
}

void Segments::remove() const {
  for (const std::string& path : paths_) {
    const Descriptor file(open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    if (file && is_unused(file)) unlink(path.c_str());
  }
}

}  // namespace upmi::mpi
