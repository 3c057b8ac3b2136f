// The first words between a worker and rank 0: rank 0 greets, and the worker introduces itself.
#pragma once

#include <upmi/plugin.h>

#include <string>
#include <string_view>
#include <vector>

#include "libupmi/base/system.hpp"
#include "plugins/torchrun/hub.hpp"
#include "plugins/torchrun/worker.hpp"

namespace upmi::plugins::torchrun {

// As long as a store's reply to a probe, since a worker may not know which of the two it has found.
std::string greeting(std::string_view token);

// Rank 0 skips any probe that comes before this.
std::string introduction(const Worker& worker);

// Returns the ranks other than 0, once all have introduced themselves.
std::vector<Member> accept_workers(Descriptor listener, std::string_view token,
                                   const Worker& rank_0, upmi_deadline deadline);

}  // namespace upmi::plugins::torchrun
