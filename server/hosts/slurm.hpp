// The Slurm allocation that this process belongs to.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "server/job/cluster.hpp"

namespace upmi {

// Its nodes in Slurm's order, each with a slot for every task (or else CPU) allocated there.
// Empty outside an allocation. Throws UsageError if the node list is malformed.
std::vector<Host> slurm_allocation();

// Expands counts in Slurm's notation, "2(x3),1", provided that there are exactly `nodes` of them.
std::optional<std::vector<int>> parse_slurm_counts(std::string_view text, std::size_t nodes);

}  // namespace upmi
