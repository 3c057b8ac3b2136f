#include "server/mpi/segments.hpp"

#include <dirent.h>
#include <unistd.h>

#include <cstdint>
#include <memory>

#include "libupmi/base/text.hpp"

namespace upmi::mpi {
namespace {

// FNV-1a, in hexadecimal.
std::string digest(std::string_view text) {
  std::uint32_t hash = 2166136261;
  for (const unsigned char byte : text) hash = (hash ^ byte) * 16777619;
  char digits[8];
  return {digits, std::to_chars(digits, digits + sizeof digits, hash, 16).ptr};
}

}  // namespace

void remove_mpich_segments(std::string_view job_name) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing{opendir("/dev/shm"), closedir};
  if (!listing) return;
  const std::string job = digest(job_name);
  const std::string ours[] = {concat("mpich_shm_", job, '_'), concat("mpich_vci_", job, '_')};
  while (const dirent* entry = readdir(listing.get())) {
    const std::string_view name = entry->d_name;
    if (name.starts_with(ours[0]) || name.starts_with(ours[1])) {
      unlinkat(dirfd(listing.get()), entry->d_name, 0);
    }
  }
}

}  // namespace upmi::mpi
