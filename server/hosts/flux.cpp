#include "server/hosts/flux.hpp"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <set>
#include <string>
#include <vector>

#include "libupmi/base/text.hpp"
#include "server/hosts/names.hpp"
#include "server/job/errors.hpp"

namespace upmi {
namespace {

// Flux writes sets of ranks and of cores as it writes hosts. Repeats are kept.
std::vector<std::string> expand_flux_list(std::string_view list) {
  std::vector<std::string> names;
  while (!list.empty())
    std::ranges::move(expand_host_pattern(take_host_pattern(list)), std::back_inserter(names));
  return names;
}

std::vector<int> cores_by_rank(std::string_view resources, std::size_t brokers) {
  std::vector<int> cores(brokers);
  for (const std::string_view line : split(resources, '\n')) {
    for (std::string_view group : split(line, ' ')) {
      const std::vector<std::string> ranks = expand_flux_list(take_until(group, '/'));
      const auto count =
          std::ranges::count_if(expand_flux_list(group),
                                [](const std::string& name) { return name.starts_with("core"); });
      for (const std::string_view name : ranks) {
        constexpr std::string_view prefix = "rank";
        const auto rank = name.starts_with(prefix)
                              ? parse_number<std::size_t>(name.substr(prefix.size()))
                              : std::nullopt;
        if (!rank || *rank >= brokers)
          throw UsageError(quote(name) + " is no rank of the instance");
        cores[*rank] = static_cast<int>(count);
      }
    }
  }
  return cores;
}

}  // namespace

Allocation parse_flux_allocation(std::string_view host_list, std::string_view resources) {
  const std::vector<std::string> hosts = expand_flux_list(trim(host_list));
  const std::vector<int> cores = cores_by_rank(resources, hosts.size());
  Allocation allocation{"Flux", "flux", Launcher::flux};
  // A host's ranks all run under the first Flux broker there, and so have only that broker's cores.
  std::set<std::string_view> seen;
  for (std::size_t rank = 0; rank < hosts.size(); ++rank) {
    if (cores[rank] == 0 || !seen.insert(hosts[rank]).second) continue;
    allocation.nodes.add({hosts[rank], cores[rank]});
    allocation.flux_ranks.emplace(hosts[rank], rank);
  }
  if (seen.empty()) throw UsageError("it has no host that is up");

  std::vector<std::string_view> left_out;
  for (const std::string& host : hosts) {
    if (seen.insert(host).second) left_out.emplace_back(host);
  }
  if (!left_out.empty()) {
    constexpr std::size_t width = 80;
    allocation.notice = concat("leaving out ", abbreviate_hosts(left_out, width),
                               ", which Flux may not use now; see flux resource status");
  }
  return allocation;
}

}  // namespace upmi
