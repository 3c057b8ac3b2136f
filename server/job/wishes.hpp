// What a program's ranks want of their host's CPUs and GPUs. Every launcher's spelling is
// translated into this, and server/bind/ grants it.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

namespace upmi {

enum class Unit : std::uint8_t {
  hwthread,
  core,
  l1cache,
  l2cache,
  l3cache,
  numa,
  package,
  host,
  last = host,
};
constexpr std::size_t index_of(Unit unit) { return static_cast<std::size_t>(unit); }
constexpr std::size_t unit_kinds = index_of(Unit::last) + 1;

// "1 core", "2 NUMA nodes".
std::string describe(std::int64_t count, Unit unit);

// How many of each Unit a host has, by index_of(). Empty if it was not asked, or cannot tell.
using UnitCounts = std::vector<int>;

struct CpuRange {
  static constexpr int to_the_end = std::numeric_limits<int>::max();

  int first = 0;
  int last = to_the_end;
  std::optional<int> package;  // The numbers count from the start of this one.

  bool operator==(const CpuRange&) const = default;
};

struct CpuList {
  std::vector<CpuRange> ranges;
  // The numbers count these, in hwloc's order. Without a unit they are the system's own.
  std::optional<Unit> unit;
  std::size_t line = 0;  // For errors: the line of CpuWishes::rank_file that has this list.

  bool operator==(const CpuList&) const = default;
};

// The part of its host in which each rank looks for its units.
struct Spread {
  enum class Style : std::uint8_t {
    dealt,      // The parts take turns.
    bunched,    // Each takes its share of neighbouring ranks, if all then fit.
    spaced,     // The same, with the unused units between those ranks.
    packed,     // Each takes as many as it has room for, if all then fit.
    by_number,  // As dealt, but units come in the order of the system's numbers.
    last = by_number,
  };

  Unit over = Unit::host;
  int width = 1;       // A part is this many of them.
  int ranks_each = 1;  // In one turn.
  Style style = Style::dealt;

  bool operator==(const Spread&) const = default;
};

struct CpuWishes {
  enum class Way : std::uint8_t {
    unbound,
    units,               // `count` of `unit` for each rank.
    equal_shares,        // Of all that is free.
    list_by_rank,        // `lists`. A rank without one is unbound.
    list_by_local_rank,  // The same, on every host.
    lists_in_turn,       // The same, going round again.
    last = lists_in_turn,
  };
  // What happens if a rank finds too few units that are free.
  enum class WhenFull : std::uint8_t { share, refuse, shrink, unbind, last = unbind };
  enum class OpenMp : std::uint8_t {
    untold,
    threads,
    threads_and_places,
    last = threads_and_places
  };

  Way way = Way::unbound;
  Unit unit = Unit::core;
  int count = 1;
  WhenFull when_full = WhenFull::share;
  Spread spread;
  std::optional<Unit> widen_to;  // The rank is bound to all such units that its own touch.
  // The ranks are then numbered anew, so that these take turns. Cores thus give the host's order.
  std::optional<Unit> rank_by;
  std::vector<CpuList> lists;
  std::string rank_file;  // The source of `lists`, if they come from a file.
  std::optional<CpuList> within;
  OpenMp openmp = OpenMp::untold;
  bool if_supported = false;  // If it cannot be done, the ranks run unbound.

  bool operator==(const CpuWishes&) const = default;
};

struct GpuWishes {
  // Whether a rank's CPUs are chosen again, among those beside its GPUs.
  enum class Pull : std::uint8_t {
    never,
    if_none_is_near,
    unless_all_are_near,
    last = unless_all_are_near
  };

  std::optional<int> count;
  bool by_local_rank = false;  // Instead of the nearest.
  bool hides_others = true;
  Pull pull = Pull::never;
};

struct Wishes {
  CpuWishes cpus;
  GpuWishes gpus;
  bool inherited = true;  // By spawned ranks.

  bool any() const { return cpus.way != CpuWishes::Way::unbound || gpus.count; }
  // Spawned ranks have no place in a list, and are not refused for want of a free core.
  Wishes for_children() const;
};

// What a rank was given, as it is reported.
struct Binding {
  std::string cpus;  // "0-3,64-67". Empty if it is not bound.
  std::string gpus;  // "4,5". Empty unless it sees only these.
};

}  // namespace upmi
