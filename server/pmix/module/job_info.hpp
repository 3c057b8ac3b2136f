// What every rank may ask of its job without a fence.
#pragma once

#include "server/pmix/module/info.hpp"
#include "server/pmix/module/table.hpp"

namespace upmi::pmix {

InfoList describe_job(const JobShape& job);

}  // namespace upmi::pmix
