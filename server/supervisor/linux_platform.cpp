#include "server/supervisor/linux_platform.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <initializer_list>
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
bool LinuxPlatform::is_blocked(int pid, const BarrierId& wait, bool crossed, bool has_begun_mpi) {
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
  // the waiter itself is excused, and the progress threads that MPI's libraries have started. None
  // of those is the main thread.
  if (process::main_halt(pid).is_epoll()) return false;
  const auto started = [&](const char* library) { return has_begun_mpi && has_library(library); };
  const auto beyond = [&](process::Idleness kind, std::initializer_list<bool> progress_threads) {
    return std::max<std::ptrdiff_t>(count(kind) - std::ranges::count(progress_threads, true), 0);
  };
  const bool is_open_mpi_4 = started("libopen-rte");  // Its progress thread uses poll(), not epoll.
  const auto other_polls = beyond(awaits_outsider, {is_open_mpi_4});
  const auto other_loops = beyond(awaits_events, {started("libpmix"), started("libucs"),
                                                  started("libopen-pal") && !is_open_mpi_4});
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
