// What the engine needs from the system.
#pragma once

#include "server/engine/actions.hpp"

namespace upmi::supervisor {

class LinuxPlatform : public engine::Platform {
 public:
  // Sealed memory without a name: no rank can change it, and nothing is left behind.
  std::shared_ptr<const engine::SharedBytes> share(std::string_view bytes) override;
  std::string process_state(int pid) override;
};

}  // namespace upmi::supervisor
