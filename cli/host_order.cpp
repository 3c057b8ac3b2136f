#include "cli/host_order.hpp"

#include <algorithm>
#include <unordered_map>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"

namespace upmi::cli {
namespace {

// Unlike a HostList, it does not add up the slots of a host that is named again.
class Numbering {
 public:
  explicit Numbering(std::vector<Host>& hosts) : hosts_(hosts) {}

  int add(const Host& host) {
    const std::string key = is_this_host(host.name) ? "" : host.name;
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

Host find_named(const std::string& name, const std::vector<Host>& pool, bool pool_is_named) {
  if (name.starts_with("+n")) {
    const std::size_t index = parse_number<std::size_t>(name.substr(2)).value_or(pool.size());
    if (index < pool.size()) return pool[index];
    throw UsageError(concat("the rank file's ", quote(name), " counts from 0 among the job's ",
                            describe(std::ssize(pool), Unit::host),
                            "; name more with --hosts or --hostfile"));
  }
  auto found = std::ranges::find(pool, name, &Host::name);
  if (found == pool.end()) {
    found = std::ranges::find_if(pool, [&](const Host& host) {
      return is_same_host(host.name, name) || (is_this_host(name) && is_this_host(host.name));
    });
  }
  if (found != pool.end()) return *found;
  if (!pool_is_named) return {name};
  throw UsageError(concat("the rank file's host ", quote(name),
                          " is not among those of --hosts or --hostfile; add it there"));
}

}  // namespace

HostList read_hosts(const std::vector<HostSource>& sources) {
  HostList list;
  for (const HostSource& source : sources) {
    if (source.is_file) {
      list.add_file(source.text);
    } else {
      list.add_list(source.text, source.option);
    }
  }
  return list;
}

HostOrder order_by_programs(const std::vector<std::vector<HostSource>>& programs,
                            const std::vector<Host>& pool) {
  HostOrder order;
  Numbering numbering(order.hosts);
  for (const std::vector<HostSource>& sources : programs) {
    const HostList own = read_hosts(sources);
    order.notices.insert(order.notices.end(), own.notices().begin(), own.notices().end());
    std::vector<HostChoice>& choices = order.by_program.emplace_back();
    for (const Host& host : sources.empty() ? pool : own.hosts())
      choices.push_back({numbering.add(host), host.slots});
  }
  return order;
}

HostOrder order_by_ranks(const std::vector<std::string>& names, const std::vector<Host>& pool,
                         bool pool_is_named) {
  HostOrder order;
  Numbering numbering(order.hosts);
  std::unordered_map<std::string_view, int> numbers;
  for (const std::string& name : names) {
    if (!numbers.contains(name))
      numbers[name] = numbering.add(find_named(name, pool, pool_is_named));
    order.by_rank.push_back(numbers[name]);
  }
  return order;
}

std::string_view without_domain(std::string_view name) {
  const bool is_address = name.find_first_not_of("0123456789.") == std::string_view::npos;
  return is_address ? name : name.substr(0, name.find('.'));
}

bool is_same_host(std::string_view one, std::string_view other) {
  return one == other || one == without_domain(other) || other == without_domain(one);
}

}  // namespace upmi::cli
