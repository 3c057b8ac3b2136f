#include "server/bind/cpus.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "libupmi/base/text.hpp"
#include "server/job/errors.hpp"

namespace upmi::bind {
namespace {

using Way = CpuWishes::Way;
using WhenFull = CpuWishes::WhenFull;
using Units = std::vector<Cpus>;

Cpus joined(std::span<const Cpus> units) {
  Cpus all;
  for (const Cpus& unit : units) all.insert(all.end(), unit.begin(), unit.end());
  return all;
}

const Units& require(const Topology& topology, Unit unit) {
  if (topology[unit].empty()) {
    throw std::runtime_error(
        concat("cannot bind ranks: hwloc finds ", describe(0, unit),
               " among the CPUs that upmi may use; check with lstopo, or choose another unit"));
  }
  return topology[unit];
}

// How many ranks each part takes, in proportion to its CPUs. Rounding the running total, and not
// each share, keeps the packages level too: 6 ranks on 4 NUMA nodes are 2, 1, 2, 1.
std::vector<int> share_out(int ranks, const Units& parts) {
  const std::int64_t total = std::ssize(joined(parts));
  const std::int64_t rounding = ranks < std::ssize(parts) ? total - 1 : total / 2;
  std::vector<int> counts;
  std::int64_t cpus = 0;
  int given = 0;
  for (const Cpus& part : parts) {
    cpus += std::ssize(part);
    const int so_far = static_cast<int>((ranks * cpus + rounding) / total);
    counts.push_back(so_far - std::exchange(given, so_far));
  }
  return counts;
}

// Cuts `pieces` into that many runs. If there are too few, neighbours share one.
void slice(const Units& pieces, int count, std::vector<Cpus>& shares) {
  for (std::int64_t i = 0; i < count; ++i) {
    const std::size_t first = i * std::ssize(pieces) / count;
    const std::size_t end = std::max<std::size_t>((i + 1) * std::ssize(pieces) / count, first + 1);
    shares.push_back(joined(std::span(pieces).subspan(first, end - first)));
  }
}

// The CPUs of the units in which `load` has no CPU.
Cpus untouched(const Units& units, const Load& load) {
  Units free = units;
  std::erase_if(free, [&](const Cpus& unit) { return load.of(unit) > 0; });
  return joined(free);
}

std::vector<Cpus> equal_shares(const Topology& whole, int ranks, const Load& load,
                               const Load& claimed) {
  Cpus free = untouched(whole[Unit::hwthread], load);
  // Whole cores that no other launch has are best, and then the spare threads of its cores.
  for (const Unit unit : {Unit::hwthread, Unit::core}) {
    Cpus unclaimed = CpuSet(untouched(whole[unit], claimed)).among(free);
    if (std::ssize(unclaimed) >= ranks) free = std::move(unclaimed);
  }
  const Topology topology = std::ssize(free) >= ranks ? whole.within(free) : whole;
  const Units& nodes = require(topology, Unit::numa);
  std::vector<Cpus> shares;
  if (ranks < std::ssize(nodes)) {
    slice(nodes, ranks, shares);
    return shares;
  }
  const std::vector<int> counts = share_out(ranks, nodes);
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const Topology node = topology.within(nodes[i]);
    const bool whole_cores = counts[i] <= std::ssize(node[Unit::core]);
    slice(node[whole_cores ? Unit::core : Unit::hwthread], counts[i], shares);
  }
  return shares;
}

// Gives each rank a number of units in its part of the host: those with the fewest of this job's
// ranks, then those with the fewest other launches, and of those the first. Without a spread, that
// puts neighbours side by side and then goes round again.
class UnitDealer {
 public:
  UnitDealer(const Topology& topology, const CpuWishes& wishes, int ranks, const Load& load,
             const Load& claimed)
      : topology_(topology),
        wishes_(wishes),
        units_(require(topology, wishes.unit)),
        ranks_(ranks),
        count_(wishes.count),
        load_(load),
        claimed_(claimed) {
    if (wishes.when_full == WhenFull::shrink) {
      count_ = std::clamp(static_cast<int>(free_units()) / ranks, 1, count_);
    }
  }

  std::vector<Cpus> deal() const {
    std::vector<Cpus> chosen = deal_anywhere();
    // The unit that must be free of other launches. A thread of a busy core is not worth much.
    const Unit whole = std::max({wishes_.unit, wishes_.widen_to.value_or(Unit::core), Unit::core});
    if (claimed_.of(topology_.widen(joined(chosen), whole)) == 0) return chosen;
    auto apart = deal_apart(untouched(topology_[whole], claimed_));
    // --map-by socket has asked for the sockets, even if another launch fills one.
    const bool keeps_spread = apart && (!is_dealt() || parts_with(*apart) >= parts_with(chosen));
    return keeps_spread ? std::move(*apart) : std::move(chosen);
  }

 private:
  // Places in `units_`, in the order in which a rank prefers them.
  using Candidates = std::vector<int>;
  // A list for each rank. Many are alike, so they are shared.
  struct Offer {
    std::vector<Candidates> lists;
    std::vector<int> list_of_rank;
  };

  bool is_dealt() const {
    const Spread::Style style = wishes_.spread.style;
    return style == Spread::Style::dealt || style == Spread::Style::by_number;
  }

  std::ptrdiff_t parts_with(const std::vector<Cpus>& chosen) const {
    const CpuSet used(joined(chosen));
    return std::ranges::count_if(topology_[wishes_.spread.over],
                                 [&](const Cpus& part) { return used.contains_any(part); });
  }

  // Returns nothing unless every rank gets units of its own among the `free` CPUs.
  std::optional<std::vector<Cpus>> deal_apart(const Cpus& free) const try {
    if (free.empty()) return std::nullopt;
    CpuWishes wishes = wishes_;
    wishes.count = count_;
    wishes.when_full = WhenFull::refuse;
    return UnitDealer(topology_.within(free), wishes, ranks_, load_, claimed_).deal_anywhere();
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }

  std::vector<Cpus> deal_anywhere() const {
    const Unit smallest = std::min(wishes_.unit, Unit::core);
    if (wishes_.when_full == WhenFull::unbind && ranks_ > std::ssize(topology_[smallest])) {
      return std::vector<Cpus>(ranks_);
    }
    if (count_ > std::ssize(units_)) refuse();
    const Spread::Style style = wishes_.spread.style;
    auto chosen = is_dealt() ? std::nullopt
                             : choose(style == Spread::Style::packed ? packed() : bunched(), true);
    if (!chosen) {
      chosen = choose(in_turn(is_dealt() ? wishes_.spread : Spread{}),
                      wishes_.when_full == WhenFull::refuse);
    }
    if (!chosen) refuse();
    return std::move(*chosen);
  }

  std::int64_t free_units() const {
    return std::ranges::count_if(units_, [&](const Cpus& unit) { return load_.of(unit) == 0; });
  }

  Candidates touching(const Cpus& part) const {
    const CpuSet inside(part);
    Candidates found;
    for (int i = 0; i < std::ssize(units_); ++i) {
      if (inside.contains_any(units_[i])) found.push_back(i);
    }
    if (wishes_.spread.style == Spread::Style::by_number) {
      std::ranges::sort(found, {}, [&](int unit) { return units_[unit].front(); });
    }
    return found;
  }

  Offer in_turn(const Spread& spread) const {
    const Units& parts = require(topology_, spread.over);
    // Ranks that come later, as spawned ones do, begin where there is most room.
    const auto crowding = [&](const Cpus& part) {
      double sum = 0;
      for (const int cpu : part) sum += load_.of({cpu});
      return sum / static_cast<double>(part.size());
    };
    const std::size_t start = std::ranges::min_element(parts, {}, crowding) - parts.begin();
    Offer offer;
    for (std::size_t turn = 0; turn < parts.size(); ++turn) {
      Units part;
      for (int i = 0; i < std::min<std::int64_t>(spread.width, std::ssize(parts)); ++i) {
        part.push_back(parts[(start + turn * spread.width + i) % parts.size()]);
      }
      offer.lists.push_back(touching(joined(part)));
    }
    for (int rank = 0; rank < ranks_; ++rank) {
      offer.list_of_rank.push_back(static_cast<int>(rank / spread.ranks_each % parts.size()));
    }
    return offer;
  }

  Offer packed() const {
    Offer offer;
    for (const Cpus& part : require(topology_, wishes_.spread.over)) {
      const Candidates candidates = touching(part);
      const auto free =
          std::ranges::count_if(candidates, [&](int unit) { return load_.of(units_[unit]) == 0; });
      offer.list_of_rank.insert(offer.list_of_rank.end(), free / count_,
                                static_cast<int>(offer.lists.size()));
      offer.lists.push_back(candidates);
    }
    // Any rank too many finds the first part full.
    offer.list_of_rank.resize(ranks_);
    return offer;
  }

  // NUMA nodes serve as the parts whenever all can take the same number of ranks.
  Offer bunched() const {
    const bool even = ranks_ % require(topology_, Unit::numa).size() == 0;
    const Units& parts = require(topology_, even ? Unit::numa : wishes_.spread.over);
    const std::vector<int> counts = share_out(ranks_, parts);
    Offer offer;
    for (std::size_t part = 0; part < parts.size(); ++part) {
      Candidates candidates = touching(parts[part]);
      for (int i = 0; i < counts[part]; ++i) {
        offer.list_of_rank.push_back(static_cast<int>(offer.lists.size()));
        offer.lists.push_back(candidates);
        if (wishes_.spread.style != Spread::Style::spaced) continue;
        const std::int64_t stride = std::ssize(candidates) / count_ / counts[part] * count_;
        std::rotate(candidates.begin(), candidates.begin() + stride, candidates.end());
      }
    }
    return offer;
  }

  // Returns nullopt if `exclusive` is set and some rank cannot have units of its own.
  std::optional<std::vector<Cpus>> choose(const Offer& offer, bool exclusive) const {
    std::vector<int> users;
    std::vector<int> launches;
    for (const Cpus& unit : units_) {
      users.push_back(load_.of(unit));
      launches.push_back(claimed_.of(unit));
    }
    std::vector<Cpus> chosen;
    for (const int list : offer.list_of_rank) {
      Candidates candidates = offer.lists[list];
      if (exclusive && std::ssize(candidates) < count_) return std::nullopt;
      // A rank that is larger than its part reaches into the next.
      while (std::ssize(candidates) < count_) {
        candidates.push_back(static_cast<int>((candidates.back() + 1) % units_.size()));
      }
      std::ranges::stable_sort(candidates, {},
                               [&](int unit) { return std::pair(users[unit], launches[unit]); });
      candidates.resize(count_);
      std::ranges::sort(candidates);
      Cpus& cpus = chosen.emplace_back();
      for (const int unit : candidates) {
        if (users[unit]++ > 0 && exclusive) return std::nullopt;
        cpus.insert(cpus.end(), units_[unit].begin(), units_[unit].end());
      }
    }
    return chosen;
  }

  [[noreturn]] void refuse() const {
    const std::int64_t free = free_units();
    const Unit over = wishes_.spread.over;
    const bool for_want_of_parts = std::int64_t{ranks_} * count_ <= free;
    throw UsageError(concat(
        "cannot bind ", ranks_, ranks_ == 1 ? " rank to " : " ranks to ",
        describe(count_, wishes_.unit),
        ranks_ == 1 ? "" : concat(" each, ", std::int64_t{ranks_} * count_, " in all"),
        ": upmi may use ", describe(std::ssize(units_), wishes_.unit),
        free == std::ssize(units_) ? "" : concat(", of which other ranks leave ", free),
        for_want_of_parts ? concat(", in ", describe(std::ssize(topology_[over]), over),
                                   " that a rank must not cross")
                          : "",
        count_ > std::ssize(units_) ? "; ask for fewer"
                                    : "; ask for fewer, or let ranks share with --oversubscribe"));
  }

  const Topology& topology_;
  const CpuWishes& wishes_;
  const Units& units_;
  int ranks_;
  int count_;
  const Load& load_;
  const Load& claimed_;
};

Cpus resolve_numbers(const Topology& topology, const CpuRange& range) {
  const CpuSet allowed(topology.all());
  Cpus cpus;
  for (int cpu = range.first; cpu <= range.last; ++cpu) {
    if (!allowed.contains(cpu)) {
      throw UsageError(concat("cannot bind to CPU ", cpu, ": upmi may use only CPUs ",
                              format_cpus(topology.all()), "; change the list"));
    }
    cpus.push_back(cpu);
  }
  return cpus;
}

Cpus resolve_units(const Topology& whole, const CpuRange& range, Unit unit) {
  const auto require_number = [](const Units& units, int number, Unit kind,
                                 std::string_view where) {
    if (number < std::ssize(units)) return;
    throw UsageError(concat("cannot bind to number ", number, " of the ",
                            describe(std::ssize(units), kind), " that upmi may use", where,
                            "; the first is number 0"));
  };
  if (range.package) require_number(whole[Unit::package], *range.package, Unit::package, "");
  const Units units =
      range.package ? whole.within(whole[Unit::package][*range.package])[unit] : whole[unit];
  const int last =
      range.last == CpuRange::to_the_end ? static_cast<int>(units.size()) - 1 : range.last;
  require_number(units, std::max(range.first, last), unit,
                 range.package ? concat(" in package ", *range.package) : "");
  return joined(std::span(units).subspan(range.first, last - range.first + 1));
}

Cpus resolve(const Topology& topology, const CpuList& list) {
  Units pieces;
  for (const CpuRange& range : list.ranges) {
    pieces.push_back(list.unit ? resolve_units(topology, range, *list.unit)
                               : resolve_numbers(topology, range));
  }
  return CpuSet(joined(pieces)).among(topology.all());
}

std::vector<Cpus> as_listed(const Topology& topology, const CpuWishes& wishes,
                            std::span<const LocalRank> ranks) {
  std::vector<Cpus> chosen;
  for (const auto& [rank, local_rank] : ranks) {
    std::size_t index = wishes.way == Way::list_by_rank ? rank : local_rank;
    if (wishes.way == Way::lists_in_turn && !wishes.lists.empty()) index %= wishes.lists.size();
    Cpus& cpus = chosen.emplace_back();
    if (index >= wishes.lists.size()) continue;
    const CpuList& list = wishes.lists[index];
    const std::string place =
        wishes.rank_file.empty() ? "" : place_of_line(wishes.rank_file, list.line);
    cpus = at_place(place, [&] { return resolve(topology, list); });
  }
  return chosen;
}

void renumber(std::vector<Cpus>& chosen, const Topology& topology, Unit by) {
  const auto unit_of = [&](const Cpus& cpus, Unit kind) {
    const CpuSet own(cpus);
    const Units& units = require(topology, kind);
    return std::ranges::find_if(units, [&](const Cpus& unit) { return own.contains_any(unit); }) -
           units.begin();
  };
  std::map<std::ptrdiff_t, int> turns;
  std::multimap<std::pair<int, std::ptrdiff_t>, Cpus> in_order;
  for (Cpus& cpus : chosen) {
    const std::ptrdiff_t unit = unit_of(cpus, by);
    in_order.emplace(std::pair(by <= Unit::core ? 0 : turns[unit]++, unit), std::move(cpus));
  }
  chosen.clear();
  for (auto& [place, cpus] : in_order) chosen.push_back(std::move(cpus));
}

}  // namespace

void Load::add(const Cpus& cpus) {
  for (const std::size_t cpu : cpus) {
    by_cpu_.resize(std::max(by_cpu_.size(), cpu + 1));
    ++by_cpu_[cpu];
  }
}

int Load::of(const Cpus& cpus) const {
  int most = 0;
  for (const std::size_t cpu : cpus) most = std::max(most, cpu < by_cpu_.size() ? by_cpu_[cpu] : 0);
  return most;
}

std::vector<Cpus> choose_cpus(const Topology& topology, const CpuWishes& wishes,
                              std::span<const LocalRank> ranks, Load& load, const Load& claimed) {
  if (wishes.way == Way::unbound) return std::vector<Cpus>(ranks.size());
  const Topology room =
      wishes.within ? topology.within(resolve(topology, *wishes.within)) : topology;
  const int count = static_cast<int>(ranks.size());
  std::vector<Cpus> chosen =
      wishes.way == Way::units          ? UnitDealer(room, wishes, count, load, claimed).deal()
      : wishes.way == Way::equal_shares ? equal_shares(room, count, load, claimed)
                                        : as_listed(room, wishes, ranks);
  if (wishes.widen_to) require(room, *wishes.widen_to);
  if (wishes.rank_by) renumber(chosen, room, *wishes.rank_by);
  for (Cpus& cpus : chosen) {
    load.add(cpus);
    if (wishes.widen_to) cpus = room.widen(cpus, *wishes.widen_to);
  }
  return chosen;
}

}  // namespace upmi::bind
