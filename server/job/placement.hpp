// Which rank runs on which host. Hosts are numbered like the brokers that serve them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "server/job/wishes.hpp"

namespace upmi {

constexpr int max_ranks = 1 << 24;

// Consecutive hosts that each take the same number of consecutive ranks.
struct Block {
  int first_host = 0;
  int host_count = 0;
  int ranks_per_host = 0;
};

// `rounds` are dealt out in order, and again from the start until all ranks have a host.
struct Placement {
  int size = 0;
  std::vector<Block> rounds;

  static Placement on_one_host(int size) { return {size, {{0, 1, size}}}; }

  // Adds that many ranks after the last. For a placement that deals its rounds only once.
  void append(int host, int ranks);

  // Gives each rank the host that `new_hosts` has in place of its own.
  void move_ranks(std::span<const int> new_hosts);

  // Whether the methods below may be called, for a job with that many hosts.
  bool is_valid(int hosts) const;
  int host_of(int rank) const;
  int count_on(int host) const;
  std::vector<int> ranks_on(int host) const;
  // Those that have a rank, in order.
  std::vector<int> hosts() const;
  // PMI_process_mapping, unless it is too long for an MPI library to read.
  std::optional<std::string> mapping() const;
};

// Where one rank stands in its namespace, and among that namespace's ranks on its host.
struct RankPlace {
  int rank = 0;
  int size = 0;
  int local_rank = 0;
  int local_size = 0;
  int node_rank = 0;  // Among all ranks of its host.
};

// How many ranks a host takes before it is the next one's turn.
enum class MapBy : std::uint8_t {
  block,  // As many as it has slots.
  node,   // One.
  span,   // One for each of its `Layout::unit`.
  last = span,
};

// A host by its place in the job's list, and some of its slots.
struct HostChoice {
  int host = 0;
  int slots = 0;  // 0: the user gave none.

  bool operator==(const HostChoice&) const = default;
};

struct Layout {
  int ranks_per_host = 0;  // Replaces the hosts' slots, unless it is 0.
  MapBy map_by = MapBy::block;
  // place() heeds only those two. The rest is for place_ranks().
  Unit unit = Unit::host;
  int ranks_per_unit = 0;        // Replaces the slots too.
  std::optional<MapBy> rank_by;  // The hosts keep their numbers of ranks, but take other turns.
  bool within_slots = false;     // More ranks than slots are refused.
  bool shares_excess = false;    // Ranks beyond the slots are shared out evenly, as by mpirun.
  std::vector<int> listed;       // The host of each rank, if the user gave them all.
  // The order in which MapBy::block fills the slots, if not host by host.
  std::vector<HostChoice> turns;
};

// `slots` has an entry for each host, 0 where the user gave none. If all are 0 the ranks are
// shared out evenly; otherwise 0 counts as 1. Ranks beyond the last slot start a new round.
Placement place(int size, std::span<const int> slots, const Layout& layout, int first_host = 0);

// How many ranks each host takes in one round.
std::vector<int> capacities(std::span<const int> slots, const Layout& layout);

// The size of a job that fills each slot once.
int slot_total(std::span<const int> slots, const Layout& layout);

}  // namespace upmi
