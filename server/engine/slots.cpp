#include "server/engine/slots.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "libupmi/base/text.hpp"

namespace upmi::engine {

Slots::Slots(const Job& job) : map_by_(job.spec.layout.map_by) {
  const std::vector<int> used = job.placement.hosts();
  hosts_.resize(std::max<std::size_t>(job.slots.size(), used.empty() ? 0 : used.back() + 1));
  for (std::size_t number = 0; number < hosts_.size(); ++number) {
    Host& host = hosts_[number];
    if (number < job.host_labels.size()) host.label = job.host_labels[number];
    if (number < job.machine_names.size()) host.machine = job.machine_names[number];
    host.used = host.launched = job.placement.count_on(static_cast<int>(number));
    host.slots = number < job.slots.size() ? job.slots[number] : host.used;
  }
}

std::optional<int> Slots::find(std::string_view name, int parents_host) const {
  const auto stem = [](std::string_view full) {
    const bool is_address = full.find_first_not_of("0123456789.") == std::string_view::npos;
    return is_address ? full : full.substr(0, full.find('.'));
  };
  // The user's own names for the hosts come first, then the machines' names, then either one
  // without its domain.
  for (int pass = 0; pass < 3; ++pass) {
    for (int number = 0; number < std::ssize(hosts_); ++number) {
      const Host& host = hosts_[number];
      const bool matches = pass == 0 ? host.label == name
                           : pass == 1
                               ? host.machine == name
                               : stem(host.label) == stem(name) || stem(host.machine) == stem(name);
      if (matches && host.slots > 0) return number;
    }
  }
  if (name == "localhost" || name == "127.0.0.1") return parents_host;
  return std::nullopt;
}

std::optional<std::string> Slots::choose(std::string_view list, int parents_host,
                                         std::vector<Choice>& chosen) const {
  for (const std::string_view entry : split(list, ',')) {
    std::string_view rest = trim(entry);
    if (rest.empty()) continue;
    // An IPv6 address has colons of its own.
    const std::string_view name =
        std::ranges::count(rest, ':') == 1 ? take_until(rest, ':') : std::exchange(rest, {});
    const auto count = rest.empty() ? 0 : parse_number<int>(rest);
    const auto host = name.empty() ? std::nullopt : find(name, parents_host);
    if (count.value_or(-1) < 0) return concat(quote(trim(entry)), " is not a host, or HOST:COUNT");
    if (!host) {
      return concat(quote(name),
                    " is not one of the job's hosts, or has no broker; name it in the --hosts or "
                    "--hostfile of upmi start, or start upmi broker there too; see upmi-hosts(7)");
    }
    chosen.push_back({*host, count.value_or(0)});
  }
  if (!chosen.empty()) return std::nullopt;
  for (int step = 0; step < std::ssize(hosts_); ++step) {
    const int host = static_cast<int>((parents_host + step) % hosts_.size());
    if (hosts_[host].slots > 0) chosen.push_back({host});
  }
  return std::nullopt;
}

void Slots::place(int ranks, const std::vector<Choice>& chosen, Placement& placement) {
  std::vector<int> counts(chosen.size());
  const auto give = [&](std::size_t index, int count) {
    counts[index] += count;
    hosts_[chosen[index].host].used += count;
    ranks -= count;
  };
  for (std::size_t i = 0; i < chosen.size(); ++i) give(i, std::min(chosen[i].count, ranks));
  for (std::size_t i = 0; i < chosen.size() && map_by_ == MapBy::block; ++i) {
    const Host& host = hosts_[chosen[i].host];
    if (chosen[i].count == 0) give(i, std::clamp(host.slots - host.used, 0, ranks));
  }
  const auto crowding = [&](std::size_t index) {
    const Host& host = hosts_[chosen[index].host];
    // Spawned ranks are likelier to leave soon, as when one pool of workers follows another.
    return std::tuple(static_cast<double>(host.used) / std::max(host.slots, 1), host.launched,
                      index);
  };
  std::set<std::tuple<double, int, std::size_t>> by_crowding;
  for (std::size_t i = 0; i < chosen.size() && ranks > 0; ++i) by_crowding.insert(crowding(i));
  while (ranks > 0) {
    const std::size_t emptiest =
        std::get<std::size_t>(by_crowding.extract(by_crowding.begin()).value());
    give(emptiest, 1);
    by_crowding.insert(crowding(emptiest));
  }
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    if (counts[i] > 0) placement.append(chosen[i].host, counts[i]);
  }
}

std::optional<std::string> Slots::take(const std::vector<Program>& programs, int parents_host,
                                       Placement& placement) {
  std::vector<std::vector<Choice>> chosen(programs.size());
  for (std::size_t i = 0; i < programs.size(); ++i) {
    if (auto flaw = choose(programs[i].hosts, parents_host, chosen[i])) return flaw;
  }
  for (std::size_t i = 0; i < programs.size(); ++i) place(programs[i].count, chosen[i], placement);
  return std::nullopt;
}

bool Slots::close(int host) {
  if (host >= std::ssize(hosts_)) return false;
  hosts_[host].slots = 0;
  return hosts_[host].used > 0;
}

void Slots::give_back(int host, int count) { hosts_[host].used -= count; }

}  // namespace upmi::engine
