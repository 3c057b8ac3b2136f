// What can be found out about a rank that has died of a signal: whether the kernel killed it for
// memory, and where its core file is.
#pragma once

#include <array>
#include <ctime>
#include <optional>
#include <string>

#include "server/engine/roster.hpp"
#include "server/io/loop.hpp"

namespace upmi::supervisor {

class Postmortem {
 public:
  explicit Postmortem(io::Loop& loop);

  // `directory` is the one that the rank was started in, or empty for this process's.
  std::optional<Death> examine(const engine::Process& process, const Exit& exit,
                               const std::string& directory) const;

 private:
  // The kernel tells nobody whom it kills for memory. It only counts.
  struct Kills {
    std::optional<std::uint64_t> in_cgroup;
    std::uint64_t on_host = 0;

    static Kills count();
  };

  void recount();
  std::optional<Death> examine_kill(int pid) const;

  std::time_t began_;
  // The older is from before any death that has yet to be reported: a large process dies slowly.
  std::array<std::optional<Kills>, 2> earlier_;
  io::Timer recount_;
};

}  // namespace upmi::supervisor
