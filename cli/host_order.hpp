// The hosts of a job whose programs or ranks each name their own.
#pragma once

#include <vector>

#include "cli/request.hpp"
#include "server/hosts/host_list.hpp"

namespace upmi::cli {

struct HostOrder {
  std::vector<Host> hosts;  // In the order of their first ranks.
  // Places in `hosts`. One of the two is empty.
  std::vector<std::vector<HostChoice>> by_program;
  std::vector<int> by_rank;
  std::vector<std::string> notices;
};

// These throw UsageError. `pool` is the hosts that the job has apart from that.
HostList read_hosts(const std::vector<HostSource>& sources);
HostOrder order_by_programs(const std::vector<std::vector<HostSource>>& programs,
                            const std::vector<Host>& pool);
// `names` are as in a RankFile. If the pool is the user's own list, they have to be in it.
HostOrder order_by_ranks(const std::vector<std::string>& names, const std::vector<Host>& pool,
                         bool pool_is_named);

// An address has no domain to drop.
std::string_view without_domain(std::string_view name);
// Two names that both have a domain must agree in it.
bool is_same_host(std::string_view one, std::string_view other);

}  // namespace upmi::cli
