// The files that a job's command line names, which no output of upmi's may replace.
#pragma once

#include <string>

#include "server/job/spec.hpp"

namespace upmi {

// Throws UsageError if `path` is such a file. `what` is like "the report".
void require_not_named(const JobSpec& spec, const std::string& path, std::string_view what);

}  // namespace upmi
