// What every rank may ask of its job without a fence.
#pragma once

#include "server/pmix/module/table.hpp"

namespace upmi::pmix {

void register_job_info(const JobShape& job, int local_size);

}  // namespace upmi::pmix
