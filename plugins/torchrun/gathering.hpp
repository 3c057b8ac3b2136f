// The first words between a worker and rank 0: rank 0 greets, and the worker introduces itself.
#pragma once

#include <upmi/plugin.h>

#include <string>
#include <string_view>
#include <vector>

#include "libupmi/base/system.hpp"
#include "plugins/torchrun/hub.hpp"
#include "plugins/torchrun/wait_notice.hpp"
#include "plugins/torchrun/worker.hpp"

namespace upmi::plugins::torchrun {

// What rank 0 announces in the store, beside its address. Both are empty where there is no store.
struct Credentials {
  std::string listener_id;  // In the greeting. It tells this listener from a later one on its port.
  std::string token;        // In each introduction. Rank 0 gives it only to the store.
};

// As long as a store's reply to a probe, since a worker may not know which of the two it has found.
std::string greeting(std::string_view listener_id);

// Rank 0 skips any probe that comes before this.
std::string introduction(const Worker& worker, std::string_view token);

// Returns the ranks other than 0, once all have introduced themselves.
std::vector<Member> accept_workers(Descriptor listener, const Credentials& credentials,
                                   const Worker& rank_0, WaitNotice& notice,
                                   upmi_deadline deadline);

}  // namespace upmi::plugins::torchrun
