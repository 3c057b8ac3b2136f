#include "server/job/layout.hpp"

#include <algorithm>
#include <utility>

#include "libupmi/base/text.hpp"

namespace upmi {
namespace {

// Such ranks take room that others cannot have, so a host may hold fewer than it has slots.
bool takes_room(const Program& program) {
  const CpuWishes& wishes = program.wishes.cpus;
  return wishes.way == CpuWishes::Way::units && wishes.when_full == CpuWishes::WhenFull::refuse;
}

bool counts_layout_units(const Layout& layout) {
  return layout.ranks_per_unit > 0 || layout.map_by == MapBy::span || layout.rank_by == MapBy::span;
}

int count_units(const Room& host, Unit unit) {
  if (unit == Unit::host) return 1;
  if (host.units.size() != unit_kinds || host.units[index_of(unit)] < 1) {
    throw UsageError(concat("cannot place ranks: hwloc is missing on one of the hosts, or finds ",
                            describe(0, unit), " there; check with lstopo, or change --map-by"));
  }
  return host.units[index_of(unit)];
}

// The hardware threads that one rank of the program keeps from others.
int threads_taken(const Program& program, const Room& host) {
  if (!takes_room(program) || host.units.size() != unit_kinds) return 0;
  const CpuWishes& wishes = program.wishes.cpus;
  const int units = std::max(host.units[index_of(wishes.unit)], 1);
  return std::max(host.units[index_of(Unit::hwthread)] / units, 1) * wishes.count;
}

// How many more ranks of the program there are CPUs for.
int ranks_that_fit(const Program& program, const Room& host, std::int64_t threads_in_use) {
  if (threads_taken(program, host) == 0) return max_ranks;
  const CpuWishes& wishes = program.wishes.cpus;
  const std::int64_t threads = std::max(host.units[index_of(Unit::hwthread)], 1);
  std::int64_t units = host.units[index_of(wishes.unit)];
  if (wishes.within) {
    std::int64_t listed = 0;
    for (const CpuRange& range : wishes.within->ranges)
      listed += std::int64_t{range.last} - range.first + 1;
    units = std::min(units, listed);
  }
  const std::int64_t free = units * std::max<std::int64_t>(threads - threads_in_use, 0) / threads;
  const bool in_parts = wishes.spread.style == Spread::Style::dealt;
  const int parts = in_parts ? std::max(host.units[index_of(wishes.spread.over)], 1) : 1;
  return static_cast<int>(free / parts / wishes.count * parts);
}

// Each host in turn takes up to its stride, until none has any ranks left to take.
Placement take_turns(std::vector<int> left, std::span<const int> strides, int size) {
  Placement placement;
  for (bool any = true; any && placement.size < size;) {
    any = false;
    for (int host = 0; host < std::ssize(left); ++host) {
      const int ranks = std::min({left[host], strides[host], size - placement.size});
      if (ranks == 0) continue;
      placement.append(host, ranks);
      left[host] -= ranks;
      any = true;
    }
  }
  return placement;
}

std::vector<int> strides_of(MapBy order, Unit unit, std::span<const Room> hosts) {
  std::vector<int> strides;
  for (const Room& host : hosts) {
    strides.push_back(order == MapBy::block  ? max_ranks
                      : order == MapBy::node ? 1
                                             : count_units(host, unit));
  }
  return strides;
}

std::vector<int> slots_of(std::span<const Room> hosts) {
  std::vector<int> slots;
  for (const Room& host : hosts) slots.push_back(host.slots);
  return slots;
}

// The first turns, if the others only repeat them. PMI_process_mapping has room for few.
std::span<const HostChoice> shortest_period(std::span<const HostChoice> turns) {
  for (std::size_t length = 1; length < turns.size(); ++length) {
    if (turns.size() % length == 0 &&
        std::ranges::equal(turns.subspan(length), turns.first(turns.size() - length)))
      return turns.first(length);
  }
  return turns;
}

// A host's slots may have been cut since its turns were listed, or the host left out.
Placement place_in_turns(std::span<const HostChoice> listed, std::vector<int> left, int size) {
  std::vector<HostChoice> turns;
  for (const auto& [host, slots] : listed) {
    if (host >= std::ssize(left) || left[host] == 0) continue;
    turns.push_back({host, std::min(slots, left[host])});
    left[host] -= turns.back().slots;
  }
  Placement placement;
  for (const auto& [host, slots] : shortest_period(turns)) {
    if (placement.size < size) placement.append(host, std::min(slots, size - placement.size));
  }
  placement.size = size;
  return placement;
}

// The first hosts get one more, if the ranks do not share out evenly.
std::vector<int> with_excess(std::vector<int> slots, int excess) {
  const int hosts = static_cast<int>(slots.size());
  for (int host = 0; host < hosts; ++host)
    slots[host] += excess / hosts + (host < excess % hosts ? 1 : 0);
  return slots;
}

// The hosts are numbered from 0.
Placement place_on(std::span<const Room> hosts, int size, const Layout& layout) {
  std::vector<int> slots = slots_of(hosts);
  const int total = slot_total(slots, layout);
  const bool none_given =
      layout.ranks_per_host == 0 && std::ranges::count(slots, 0) == std::ssize(slots);
  if (layout.within_slots && size > total) {
    throw UsageError(concat(size, " ranks do not fit in the ", total,
                            total == 1 ? " slot of " : " slots of ",
                            describe(std::ssize(hosts), Unit::host),
                            "; ask for fewer ranks, or give more hosts or slots"));
  }
  if (!layout.turns.empty() && layout.map_by == MapBy::block && !layout.rank_by &&
      !slots_are_replaced(layout)) {
    return place_in_turns(layout.turns, capacities(slots, layout), size);
  }
  if (layout.shares_excess && size > total && !slots_are_replaced(layout)) {
    // When it deals ranks out in turn, mpirun no longer heeds the slots at all.
    slots = layout.map_by == MapBy::block ? with_excess(capacities(slots, layout), size - total)
                                          : std::vector(slots.size(), size);
  }
  Placement placement = place(size, slots, layout);
  if (layout.map_by == MapBy::span) {
    const bool unlimited = none_given || size > total;
    placement = take_turns(unlimited ? std::vector(hosts.size(), size) : capacities(slots, layout),
                           strides_of(MapBy::span, layout.unit, hosts), size);
  }
  if (layout.rank_by.value_or(layout.map_by) == layout.map_by) return placement;
  std::vector<int> counts(hosts.size());
  for (const int host : placement.hosts()) counts[host] = placement.count_on(host);
  return take_turns(counts, strides_of(layout.rank_by.value_or(MapBy::block), layout.unit, hosts),
                    size);
}

void require_valid_size(std::int64_t size) {
  if (size > max_ranks) {
    throw UsageError(concat("a job has at most ", max_ranks, " ranks; ask for fewer with -n"));
  }
}

// The first program without a count gets the slots that are left. Returns the job's size.
int settle_counts(std::vector<Program>& programs, int slots) {
  std::int64_t size = 0;
  for (const Program& program : programs) size += std::max(program.count, 1);
  std::int64_t spare = std::max<std::int64_t>(slots - size, 0);
  size = 0;
  for (Program& program : programs) {
    if (program.count == 0) program.count = 1 + static_cast<int>(std::exchange(spare, 0));
    size += program.count;
  }
  require_valid_size(size);
  return static_cast<int>(size);
}

class Placer {
 public:
  Placer(JobSpec& spec, std::span<const Room> hosts)
      : programs_(spec.programs), layout_(spec.layout), hosts_(hosts.begin(), hosts.end()) {
    if (layout_.ranks_per_unit == 0) return;
    for (Room& host : hosts_) {
      const auto slots = std::int64_t{layout_.ranks_per_unit} * count_units(host, layout_.unit);
      host.slots = static_cast<int>(std::min<std::int64_t>(slots, max_ranks));
    }
  }

  Placed place() {
    const auto takes_the_same = [&](const Program& each) {
      return threads_taken(each, hosts_.front()) ==
             threads_taken(programs_.front(), hosts_.front());
    };
    const bool alike =
        slots_are_replaced(layout_) || layout_.map_by != MapBy::block ||
        std::ranges::all_of(programs_, takes_the_same) ||
        std::ranges::all_of(hosts_, [](const Room& host) { return host.slots == 0; });
    Placement placement = !layout_.listed.empty()                        ? as_listed()
                          : programs_.front().own_hosts.empty() && alike ? all_together()
                                                                         : one_by_one();
    return {std::move(placement), capacities(slots_of(hosts_), layout_)};
  }

 private:
  Placement as_listed() {
    const int listed = static_cast<int>(layout_.listed.size());
    const int size = settle_counts(programs_, listed);
    if (size > listed) {
      throw UsageError(concat("the job has ", size, " ranks, but only the first ", listed,
                              " are given a host; list the others, or lower -n"));
    }
    Placement placement;
    for (int rank = 0; rank < size; ++rank) placement.append(layout_.listed[rank], 1);
    return placement;
  }

  Placement all_together() {
    const int size = settle_counts(programs_, slot_total(slots_of(hosts_), layout_));
    for (Room& host : hosts_) {
      if (slots_are_replaced(layout_) || host.slots == 0) continue;
      // A host that is too small for even one rank gets it all the same, and then says why not.
      host.slots = std::clamp(ranks_that_fit(programs_.front(), host, 0), 1, host.slots);
    }
    return place_on(hosts_, size, layout_);
  }

  // Each program gets what the earlier ones have left of its hosts.
  Placement one_by_one() {
    Placement all;
    ranks_placed_.resize(hosts_.size());
    threads_in_use_.resize(hosts_.size());
    Layout layout = layout_;
    layout.ranks_per_host = 0;
    layout.turns.clear();
    if (programs_.front().own_hosts.empty())
      settle_counts(programs_, slot_total(slots_of(hosts_), layout_));
    for (Program& program : programs_) {
      if (program.count == 0) program.count = free_slots(choices_for(program, false));
      const std::vector<HostChoice> choices = choices_for(program, true);
      std::vector<Room> rooms;
      rooms.reserve(choices.size());
      for (const auto& [host, slots] : choices) rooms.push_back({slots, hosts_[host].units});
      require_valid_size(std::int64_t{all.size} + program.count);
      const Placement part = place_on(rooms, program.count, layout);
      for (int rank = 0; rank < part.size; ++rank) {
        const int host = choices[part.host_of(rank)].host;
        all.append(host, 1);
        ++ranks_placed_[host];
        threads_in_use_[host] += threads_taken(program, hosts_[host]);
      }
    }
    return all;
  }

  static int free_slots(const std::vector<HostChoice>& choices) {
    std::vector<int> slots;
    slots.reserve(choices.size());
    for (const HostChoice& each : choices) slots.push_back(each.slots);
    return slot_total(slots, {});
  }

  // With their free slots. If all are full, the program begins a new round.
  std::vector<HostChoice> choices_for(const Program& program, bool with_cpus) const {
    std::vector<HostChoice> all = program.own_hosts;
    for (int host = 0; program.own_hosts.empty() && host < std::ssize(hosts_); ++host) {
      all.push_back({host, hosts_[host].slots});
    }
    std::erase_if(all, [&](const HostChoice& each) { return each.host >= std::ssize(hosts_); });
    std::vector<HostChoice> free;
    for (auto& [host, slots] : all) {
      if (layout_.ranks_per_host > 0) slots = layout_.ranks_per_host;
      if (layout_.ranks_per_unit > 0) slots = hosts_[host].slots;
      const int left = std::min(
          slots - ranks_placed_[host],
          with_cpus ? ranks_that_fit(program, hosts_[host], threads_in_use_[host]) : max_ranks);
      if (slots == 0 || left > 0) free.push_back({host, std::max(left, 0)});
    }
    if (free.empty() && layout_.within_slots) {
      throw UsageError(concat("no slot is left for ", quote(program.argv.front()),
                              "; give more hosts or slots"));
    }
    return free.empty() ? all : free;
  }

  std::vector<Program>& programs_;
  const Layout& layout_;
  std::vector<Room> hosts_;
  std::vector<int> ranks_placed_;
  std::vector<std::int64_t> threads_in_use_;
};

}  // namespace

bool slots_are_replaced(const Layout& layout) {
  return layout.ranks_per_host > 0 || layout.ranks_per_unit > 0 || !layout.listed.empty();
}

bool needs_unit_counts(const JobSpec& spec) {
  return counts_layout_units(spec.layout) ||
         (!slots_are_replaced(spec.layout) && std::ranges::any_of(spec.programs, takes_room));
}

Placed place_ranks(JobSpec& spec, std::span<const Room> hosts, int first_host) {
  Placed placed = Placer(spec, hosts).place();
  const int size = placed.placement.size;
  if (spec.stdin_rank && *spec.stdin_rank >= size) {
    throw UsageError(
        concat("--stdin names rank ", *spec.stdin_rank, ", but the job's last rank is ", size - 1));
  }
  for (Block& block : placed.placement.rounds) block.first_host += first_host;
  placed.slots.insert(placed.slots.begin(), first_host, 0);
  return placed;
}

Placed place_thinly(JobSpec spec, std::size_t hosts, int first_host) {
  spec.layout = {.ranks_per_host = 1};
  spec.stdin_rank.reset();
  return place_ranks(spec, std::vector<Room>(hosts), first_host);
}

}  // namespace upmi
