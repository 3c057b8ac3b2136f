// Turns the hosts, their slots and a job's options into its placement.
#pragma once

#include <span>
#include <vector>

#include "server/job/spec.hpp"

namespace upmi {

// What is known of one host.
struct Room {
  int slots = 0;  // 0: the user gave none.
  UnitCounts units;
};

struct Placed {
  Placement placement;
  std::vector<int> slots;  // By host number: how many ranks each takes in one round.
};

// Whether the options leave the hosts' own slots no say.
bool slots_are_replaced(const Layout& layout);

// Whether the placement depends on what the hosts are made of, so that they have to be asked.
bool needs_unit_counts(const JobSpec& spec);

// Gives every program its count, and places the ranks (see place()). The hosts are numbered from
// `first_host`. Throws UsageError.
Placed place_ranks(JobSpec& spec, std::span<const Room> hosts, int first_host = 0);

// For before the hosts have been asked: a placement on all that the job can turn out to need.
Placed place_thinly(JobSpec spec, std::size_t hosts, int first_host);

}  // namespace upmi
