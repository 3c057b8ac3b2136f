// The options of Open MPI's, MPICH's and Intel's launchers, as translations into upmi's own.
#pragma once

#include "cli/draft.hpp"

namespace upmi::cli::spellings {

// Their actions refer to `draft` and to `own`, which is upmi's options.
OptionTable accepted_options(Draft& draft, const OptionTable& own);
// Those of them that are about hosts, and so only for `upmi start`.
OptionTable accepted_host_options(Draft& draft, const OptionTable& own);

// Left out of --help. Each says what to do instead.
OptionTable refused_options();

}  // namespace upmi::cli::spellings
