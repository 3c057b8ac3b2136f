// What torchrun's variables say about this process.
#pragma once

#include <string>

namespace upmi::plugins::torchrun {

struct Worker {
  int rank = 0;
  int size = 0;
  std::string run_id;
  std::string master_address;
  int master_port = 0;
  bool agent_has_store = false;
  bool is_on_loopback = false;  // All workers are on this host, or MASTER_ADDR is loopback.

  // Throws UPMI_ENOMETHOD if a variable is missing or malformed.
  static Worker from_environment();
};

}  // namespace upmi::plugins::torchrun
