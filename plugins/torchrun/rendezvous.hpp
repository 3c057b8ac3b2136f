// How torchrun's workers find rank 0 and connect to it. Each client of a worker does this anew.
//
// Rank 0 listens, and announces its port and a token in PyTorch's store at MASTER_ADDR and
// MASTER_PORT. If no store is there, rank 0 listens on MASTER_PORT itself. It stops listening
// before any worker's init returns, so the program can open its own store on that port afterwards.
//
// The store outlives a failed attempt, and TORCHELASTIC_RESTART_COUNT may differ between hosts. So
// announcements are numbered, and a worker passes over any whose listener has gone. Nothing else is
// kept in the store.
#pragma once

#include <upmi/plugin.h>

#include <vector>

#include "plugins/torchrun/hub.hpp"
#include "plugins/torchrun/socket.hpp"
#include "plugins/torchrun/worker.hpp"

namespace upmi::plugins::torchrun {

// For rank 0. Returns when all other workers have connected.
std::vector<Member> gather_workers(const Worker& worker, upmi_deadline deadline);

// For the other ranks. The hub's first message says whether the job has come together.
Socket connect_to_rank_0(const Worker& worker, upmi_deadline deadline);

}  // namespace upmi::plugins::torchrun
