// What the engine needs from the system.
#pragma once

#include <functional>
#include <utility>

#include "server/engine/actions.hpp"
#include "server/pmix/scratch.hpp"

namespace upmi::supervisor {

class LinuxPlatform : public engine::Platform {
 public:
  // The function is asked only while a rank waits in PMIx.
  explicit LinuxPlatform(std::function<bool()> are_pmix_servers_asleep)
      : are_pmix_servers_asleep_(std::move(are_pmix_servers_asleep)) {}

  // Sealed memory without a name: no rank can change it, and nothing is left behind.
  std::shared_ptr<const engine::SharedBytes> share(std::string_view bytes) override;
  std::string process_state(int pid) override;
  bool is_blocked(int pid, const BarrierId& wait, bool crossed, bool has_begun_mpi) override;
  bool is_started_by(int pid, int parent, int rank_pid) override;
  std::optional<std::string> topology_file() override;
  bool can_sample_stacks() const override { return true; }

  // Is made when it is first needed, and removed with the platform. Throws SystemError.
  const std::string& scratch_folder();

 private:
  std::function<bool()> are_pmix_servers_asleep_;
  std::optional<pmix::Scratch> scratch_;
};

}  // namespace upmi::supervisor
