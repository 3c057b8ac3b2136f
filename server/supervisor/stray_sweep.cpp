#include "server/supervisor/stray_sweep.hpp"

#include <unistd.h>

#include <csignal>

#include "libupmi/base/text.hpp"
#include "server/process/children.hpp"
#include "server/process/filters.hpp"
#include "server/process/proc.hpp"
#include "server/supervisor/limits.hpp"

namespace upmi::supervisor {

Duration StraySweep::quiet_time() {
  const std::uint64_t bytes = setup_.output.bytes_read();
  if (setup_.output.is_held_back() || bytes != bytes_seen_) last_output_ = io::monotonic_now();
  bytes_seen_ = bytes;
  return io::monotonic_now() - last_output_;
}

// In a rank that was killed, a loop that reads its tasks from a pipe must not go on with them.
bool StraySweep::is_filter(int pid) const {
  const std::optional<ino_t> input = process::input_pipe_of(pid);
  return input && !setup_.job_inputs.contains(*input) &&
         (!setup_.killed.stopped_groups.contains(getpgid(pid)) ||
          setup_.killed.written_pipes.contains(*input) || process::is_common_filter(pid));
}

bool StraySweep::step(bool is_hurried) {
  const Duration now = io::monotonic_now();
  const bool has_just_killed = !doomed_.empty() && now - doomed_since_ < limits::stray_kill;
  // Filters are stopped while their writers die, so that time is not theirs.
  if (has_just_killed && remarks_.empty()) last_output_ = now;
  const bool spares_filters =
      !is_hurried && quiet_time() < limits::quiet_filter && now - began_ < limits::filter;
  const bool spares_dumpers = !is_hurried && now - began_ < limits::core_dump;

  std::vector<int> doomed;
  std::vector<int> spared;
  for (const int pid : process::list_children()) {
    if (setup_.is_own_helper(pid)) continue;
    const bool filter = is_filter(pid);
    if ((filter && spares_filters) || (spares_dumpers && process::is_dumping_core(pid))) {
      spared.push_back(pid);
      continue;
    }
    doomed.push_back(pid);
    if (filter && remarks_.empty()) {
      remarks_.push_back(
          concat("killed process ", pid, " on ", printable(setup_.host_name),
                 ", which still read a pipe of a rank's; any output that it held is lost"));
    }
  }
  for (const int pid : doomed) kill(pid, SIGKILL);
  if (doomed != doomed_) doomed_since_ = now;
  doomed_ = std::move(doomed);
  if (!doomed_.empty() && now - doomed_since_ < limits::stray_kill) return false;

  // The programs that wrote to the filters are gone, so the filters see the end of their input.
  for (const int pid : spared) {
    if (const int group = getpgid(pid); group > 0) kill(-group, SIGCONT);
  }
  if (!spared.empty()) return false;

  for (const int pid : doomed_) {
    // Its children never become ours.
    if (const int group = getpgid(pid); setup_.killed.stopped_groups.contains(group))
      kill(-group, SIGKILL);
    remarks_.push_back(concat("could not kill process ", pid, " on ", printable(setup_.host_name),
                              ", which is ", process::process_state(pid)));
  }
  return true;
}

}  // namespace upmi::supervisor
