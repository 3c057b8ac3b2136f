#include "server/supervisor/background_jobs.hpp"

#include <unistd.h>

#include "server/process/children.hpp"
#include "server/process/proc.hpp"

namespace upmi::supervisor {

std::optional<BackgroundJob> find_background_job(
    const std::map<std::string, RankId>& open_pipes,
    const std::function<bool(int pid)>& is_own_helper) {
  if (open_pipes.empty()) return std::nullopt;
  for (const int pid : process::list_descendants()) {
    if (getsid(pid) != getsid(0) || is_own_helper(pid)) continue;
    const auto files = process::open_files(pid);
    // What cannot be examined may hold any of the pipes. So may an exiting process, whose
    // descriptors leave /proc before the kernel has closed them.
    if (!files || (files->empty() && !process::has_ended(pid) && process::is_dying(pid)))
      return BackgroundJob{pid, open_pipes.begin()->second};
    for (const std::string& file : *files) {
      if (open_pipes.contains(file)) return BackgroundJob{pid, open_pipes.at(file)};
    }
  }
  return std::nullopt;
}

}  // namespace upmi::supervisor
