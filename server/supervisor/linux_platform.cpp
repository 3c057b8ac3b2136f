#include "server/supervisor/linux_platform.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <vector>

#include "libupmi/base/system.hpp"
#include "server/bind/hwloc.hpp"
#include "server/process/proc.hpp"
#include "server/process/threads.hpp"

namespace upmi::supervisor {
namespace {

class SealedMemory : public engine::SharedBytes {
 public:
  explicit SealedMemory(std::string_view bytes)
      : file_(check(memfd_create("upmi-store", MFD_CLOEXEC | MFD_ALLOW_SEALING),
                    "create shared memory")) {
    if (const int error = write_all(file_.get(), bytes)) {
      throw SystemError("fill shared memory", error);
    }
    check(fcntl(file_.get(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL),
          "seal shared memory");
    mapping_ = Mapping(file_.get());
  }

  std::string_view bytes() const override { return mapping_.bytes(); }
  int descriptor() const override { return file_.get(); }

 private:
  Descriptor file_;
  Mapping mapping_;
};

}  // namespace

std::shared_ptr<const engine::SharedBytes> LinuxPlatform::share(std::string_view bytes) {
  return std::make_shared<SealedMemory>(bytes);
}

std::string LinuxPlatform::process_state(int pid) { return process::process_state(pid); }

// Whatever cannot be read makes the answer false, which ends no job.
bool LinuxPlatform::is_blocked(int pid, const BarrierId& wait, bool crossed) {
  using enum process::Idleness;
  if (wait.protocol == Protocol::pmix && !are_pmix_servers_asleep_()) return false;
  const std::vector<process::Idleness> threads = process::idleness_of_threads(pid);
  const auto count = [&](process::Idleness kind) { return std::ranges::count(threads, kind); };
  const auto has_library = [&](const char* name) {
    return process::mapped_file(pid, name).has_value();
  };
  // Open MPI polls while it waits in the fences of MPI_Init and MPI_Finalize.
  const auto polls = [&] { return wait.is_whole() && has_library("libopen-pal"); };
  if (!crossed) return (!threads.empty() && count(busy) == 0) || polls();
  if (threads.empty()) return false;
  // Each library may well have a thread of its own, and that may be waiting for anything. So only
  // the waiter itself is excused, and one event loop for each library of MPI's that has one.
  const auto beyond = [&](process::Idleness kind, std::ptrdiff_t known_loops) {
    return std::max<std::ptrdiff_t>(count(kind) - known_loops, 0);
  };
  const auto other_loops =
      beyond(awaits_events,
             std::ranges::count_if(std::array{"libpmix", "libucs", "libopen-pal"}, has_library));
  // The loop of Open MPI 4, whose runtime is libopen-rte, uses poll().
  const auto other_polls = beyond(awaits_outsider, polls() && has_library("libopen-rte") ? 1 : 0);
  const bool waiter_is_busy = wait.protocol != Protocol::pmix || polls();
  return count(busy) + other_polls + other_loops <= (waiter_is_busy ? 1 : 0);
}

bool LinuxPlatform::is_started_by(int pid, int parent, int rank_pid) {
  // Every process that has the rank's identity got it from the rank's first process.
  if (parent == rank_pid) return true;
  if (!process::proc_shows_own_processes() || process::has_ended(parent)) return false;
  if (process::descends_from(pid, parent)) return true;
  // An orphan, as of system("task &"), no longer shows who started it. Refusing is the safe side.
  return process::descends_from(parent, rank_pid) && !process::descends_from(pid, rank_pid);
}

// It is only a short cut, so without it each rank finds the topology by itself.
std::optional<std::string> LinuxPlatform::topology_file() try {
  const std::string path = scratch_folder() + "/topology.xml";
  // PMI-1 cannot carry these.
  if (path.find_first_of(" \n") != std::string::npos) return std::nullopt;
  bind::write_topology(path);
  return path;
} catch (const std::runtime_error&) {
  return std::nullopt;
}

const std::string& LinuxPlatform::scratch_folder() {
  if (!scratch_) scratch_.emplace();
  return scratch_->path();
}

}  // namespace upmi::supervisor
