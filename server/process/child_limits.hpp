// The resource limits of the processes that we start, where they differ from our own.
#pragma once

#include <sys/resource.h>

#include <span>
#include <vector>

#include "server/job/cluster.hpp"
#include "server/job/verdict.hpp"

namespace upmi::process {

struct ChildLimit {
  int resource = 0;
  rlimit64 limit{};
};

std::span<const ChildLimit> child_limits();

// The limits that users set with ulimit, as our children get them.
std::vector<SoftLimit> soft_limits();

// Gives our children those of another host. Returns a remark for each that cannot be had here.
std::vector<Remark> set_child_limits(std::span<const SoftLimit> wanted);

}  // namespace upmi::process
