// A job's hosts, and the order in which its ranks go to them.
#pragma once

#include <functional>
#include <vector>

#include "cli/host_sources.hpp"

namespace upmi::cli {

struct HostOrder {
  std::vector<Host> hosts;  // In the order of their first ranks. None was given 0 slots.
  // These refer to `hosts`, and at most one of them is not empty.
  std::vector<HostChoice> turns;  // As in a Layout.
  std::vector<std::vector<HostChoice>> by_program;
  std::vector<int> by_rank;

  // Applies `change` to each host. Hosts that then have the same name become one.
  void rename(const std::function<void(Host&)>& change);
};

// These throw UsageError. `pool` is the hosts that the job has apart from those of its programs or
// its ranks.
HostOrder order_by_slots(const HostList& list);
// One rank for each mention of a host.
HostOrder order_by_mentions(const HostList& list);
HostOrder order_by_programs(Request& request, const HostSources& sources,
                            const std::vector<Host>& pool);
HostOrder order_by_rank_file(const Request& request, const std::vector<Host>& pool);

}  // namespace upmi::cli
