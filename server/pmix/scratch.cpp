#include "server/pmix/scratch.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <memory>

#include "libupmi/base/text.hpp"

namespace upmi::pmix {
namespace {

// Open MPI maps files of the folder into every rank, so memory is the best place for it.
constexpr const char* memory = "/dev/shm";
constexpr std::string_view prefix = "upmi-pmix.";

Descriptor open_folder(const std::string& path) {
  return Descriptor{open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)};
}

bool is_ours_and_present(const Descriptor& folder) {
  struct stat status {};
  return fstat(folder.get(), &status) == 0 && status.st_uid == geteuid() && status.st_nlink > 0;
}

void remove_tree(const std::string& path) {
  const auto remove_entry = [](const char* entry, const struct stat*, int, FTW*) {
    std::remove(entry);
    return 0;
  };
  constexpr int open_folders = 8;
  nftw(path.c_str(), remove_entry, open_folders, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

}  // namespace

// TMPDIR is left alone: other hosts may share it, and their locks would not show.
void remove_leftovers() {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing{opendir(memory), closedir};
  if (!listing) return;
  while (const dirent* entry = readdir(listing.get())) {
    if (!std::string_view{entry->d_name}.starts_with(prefix)) continue;
    const std::string path = concat(memory, '/', std::string_view{entry->d_name});
    const Descriptor folder = open_folder(path);
    if (is_ours_and_present(folder) && flock(folder.get(), LOCK_EX | LOCK_NB) == 0) {
      remove_tree(path);
    }
  }
}

Scratch::Scratch() {
  remove_leftovers();
  const std::string_view chosen = environment_variable("TMPDIR").value_or("");
  if (create_in(memory) || (chosen.starts_with('/') && create_in(chosen)) || create_in("/tmp")) {
    return;
  }
  throw SystemError("make a folder for the job in /dev/shm, TMPDIR or /tmp");
}

Scratch::~Scratch() { remove_tree(path_); }

bool Scratch::create_in(std::string_view parent) {
  // Until it is locked, another launch may take the folder for a leftover.
  for (int attempt = 0; attempt < 100; ++attempt) {
    path_ = concat(parent, '/', prefix, "XXXXXX");
    if (mkdtemp(path_.data()) == nullptr) return false;
    lock_ = open_folder(path_);
    if (lock_) flock(lock_.get(), LOCK_EX);
    if (is_ours_and_present(lock_)) return true;
    rmdir(path_.c_str());
  }
  return false;
}

}  // namespace upmi::pmix
