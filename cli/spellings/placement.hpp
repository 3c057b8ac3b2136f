// The values of --map-by, --bind-to and --rank-by, in the words of Open MPI and Hydra as well as
// upmi's own. Each throws UsageError.
#pragma once

#include <string_view>

#include "cli/draft.hpp"

namespace upmi::cli::spellings {

void map_by(Draft& draft, const Given& given);
void bind_to(Draft& draft, const Given& given);
void rank_by(Draft& draft, const Given& given);
void cpu_list(Draft& draft, const Given& given);

// Settles what --map-by and --rank-by say together, once both are known.
void settle_ranking(Draft& draft, Asked& asked);

// upmi's name for one of Hydra's ways to reach hosts.
std::string_view launcher_name(std::string_view name);

}  // namespace upmi::cli::spellings
