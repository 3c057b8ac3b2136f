#include "cli/host_order.hpp"

#include <algorithm>
#include <iterator>
#include <unordered_map>

#include "libupmi/base/text.hpp"
#include "server/hosts/text_file.hpp"

namespace upmi::cli {
namespace {

// Numbers hosts by their first mention. Unlike a HostList, it does not add up the slots of a host
// that is named again.
class Numbering {
 public:
  explicit Numbering(std::vector<Host>& hosts) : hosts_(hosts) {}

  int add(const Host& host) {
    const std::string key = host.port == 0 && is_this_host(host.name) ? "" : host_key(host.name);
    const auto [entry, is_new] = numbers_.emplace(key, static_cast<int>(hosts_.size()));
    if (is_new && hosts_.size() == max_hosts) {
      throw UsageError(concat("there are more than the limit of ", max_hosts, " hosts"));
    }
    if (is_new) hosts_.push_back(host);
    hosts_[entry->second].slots = std::max(hosts_[entry->second].slots, host.slots);
    return entry->second;
  }

 private:
  std::vector<Host>& hosts_;
  std::unordered_map<std::string, int> numbers_;
};

HostList without_closed_hosts(const HostList& list) {
  HostList open = list.rewritten(
      [](const Host& host) { return host.slots == no_room ? std::nullopt : std::optional(host); });
  if (open.hosts().empty() && !list.hosts().empty())
    throw UsageError("every host has 0 slots; give slots to one of them");
  return open;
}

// If the pool is the user's own list, the host has to be in it.
Host find_named(const std::string& name, const std::vector<Host>& pool, const HostIndex& index,
                bool pool_is_named) {
  if (const auto number = relative_host_index(name)) return relative_host(*number, pool);
  if (const Host* found = index.find(name)) return *found;
  if (is_this_host(name)) {
    const auto here = std::ranges::find_if(pool, is_this_host, &Host::name);
    if (here != pool.end()) return *here;
  }
  if (!pool_is_named) return {name};
  throw UsageError(
      concat("host ", quote(name), " is not among those of --hosts or --hostfile; add it there"));
}

}  // namespace

void HostOrder::rename(const std::function<void(Host&)>& change) {
  HostList renamed;
  for (Host& host : hosts) {
    change(host);
    renamed.add(host);
  }
  hosts = renamed.hosts();
  const auto renumber = [&](int& host) { host = renamed.mentions()[host].host; };
  for (int& host : by_rank) renumber(host);
  for (HostChoice& turn : turns) renumber(turn.host);
  for (std::vector<HostChoice>& choices : by_program) {
    for (HostChoice& each : choices) renumber(each.host);
  }
}

HostOrder order_by_slots(const HostList& list) {
  const HostList open = without_closed_hosts(list);
  HostOrder order{.hosts = open.hosts()};
  if (open.has_open_mpis_syntax()) return order;
  for (const auto& [host, slots] : open.mentions()) {
    if (order.turns.empty() || order.turns.back().host != host) order.turns.push_back({host, 0});
    order.turns.back().slots += ranks_for(slots);
  }
  return order;
}

HostOrder order_by_mentions(const HostList& list) {
  const HostList open = without_closed_hosts(list);
  HostOrder order{.hosts = open.hosts()};
  for (const HostChoice& mention : open.mentions()) order.by_rank.push_back(mention.host);
  return order;
}

HostOrder order_by_programs(Request& request, const HostSources& sources,
                            const std::vector<Host>& pool) {
  HostOrder order;
  Numbering numbering(order.hosts);
  const HostIndex index(pool);
  HostList whole_pool;
  for (const Host& host : pool) whole_pool.add(host);
  for (const std::vector<HostSource>& own : request.program_hosts) {
    const HostList named = sources.read(own, [&]() -> const std::vector<Host>& { return pool; });
    std::ranges::copy(named.notices(), std::back_inserter(request.notices));
    const HostList open =
        without_closed_hosts(own.empty() ? whole_pool : select_from(index, named));
    std::vector<HostChoice>& choices = order.by_program.emplace_back();
    for (const Host& host : open.hosts()) choices.push_back({numbering.add(host), host.slots});
  }
  return order;
}

HostOrder order_by_rank_file(const Request& request, const std::vector<Host>& pool) {
  HostOrder order;
  Numbering numbering(order.hosts);
  const HostIndex index(pool);
  std::unordered_map<std::string_view, int> numbers;
  for (const RankHost& rank : request.rank_hosts) {
    if (!numbers.contains(rank.name)) {
      at_place(place_of_line(request.rank_file, rank.line), [&] {
        const Host host = find_named(rank.name, pool, index, !request.host_sources.empty());
        if (host.slots == no_room)
          throw UsageError(concat("host ", quote(host.name), " has 0 slots; name another"));
        numbers[rank.name] = numbering.add(host);
      });
    }
    order.by_rank.push_back(numbers[rank.name]);
  }
  return order;
}

}  // namespace upmi::cli
