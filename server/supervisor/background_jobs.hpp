// Finds the background jobs that can still write to the output of ranks that have exited.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "server/job/barrier.hpp"

namespace upmi::supervisor {

struct BackgroundJob {
  int pid = 0;
  RankId rank;  // Whose output it holds open.
};

// `open_pipes` is as OutputRelay gives it. A daemon, which has called setsid(), does not count.
std::optional<BackgroundJob> find_background_job(const std::map<std::string, RankId>& open_pipes,
                                                 const std::function<bool(int pid)>& is_own_helper);

}  // namespace upmi::supervisor
