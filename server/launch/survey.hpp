// What the root asks the hosts before it plans a job, and their answers.
#pragma once

#include <span>

#include "libupmi/base/system.hpp"
#include "server/job/cluster.hpp"
#include "server/job/layout.hpp"

namespace upmi::launch {

// `first_host` is the number of the host that gets rank 0.
Survey survey_for(const JobSpec& spec, int first_host);

// Adds the answers of host `self` to `machine`. The descriptor keeps the port free that it names.
// Throws std::runtime_error.
Descriptor answer_survey(const Survey& survey, const Network& network, int self, Machine& machine);

}  // namespace upmi::launch
