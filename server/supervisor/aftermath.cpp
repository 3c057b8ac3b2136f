#include "server/supervisor/aftermath.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "libupmi/base/text.hpp"
#include "server/process/children.hpp"
#include "server/process/filters.hpp"
#include "server/process/proc.hpp"
#include "server/supervisor/limits.hpp"

namespace upmi::supervisor {
namespace {

constexpr std::chrono::milliseconds sweep_interval{5};

}  // namespace

Aftermath::Aftermath(io::Loop& loop, Setup setup)
    : setup_(std::move(setup)), sweeper_(loop, [this] { sweep(); }) {
  for (const auto& [rank, descriptor] : setup_.job_inputs) {
    struct stat input {};
    if (fstat(descriptor.get(), &input) == 0) job_inputs_.insert(input.st_ino);
  }
}

Duration Aftermath::quiet_time() {
  const std::uint64_t bytes = setup_.out.bytes_read() + setup_.err.bytes_read();
  const bool held_back =
      setup_.sink.full(output::Stream::out) || setup_.sink.full(output::Stream::err);
  if (held_back || bytes != bytes_seen_) last_output_ = io::monotonic_now();
  bytes_seen_ = bytes;
  return io::monotonic_now() - last_output_;
}

void Aftermath::kill_strays(KillRecord record, std::function<void(std::vector<std::string>)> done) {
  killed_ = std::move(record);
  swept_ = std::move(done);
  wait_began_ = last_output_ = io::monotonic_now();
  sweep();
}

// In a rank that was killed, a loop that reads its tasks from a pipe must not go on with them.
bool Aftermath::is_filter(int pid) const {
  const std::optional<ino_t> input = process::input_pipe_of(pid);
  return input && !job_inputs_.contains(*input) &&
         (!killed_.stopped_groups.contains(getpgid(pid)) ||
          killed_.written_pipes.contains(*input) || process::is_common_filter(pid));
}

void Aftermath::sweep() {
  const bool filters_have_time =
      !hurried_ && quiet_time() < limits::quiet_filter && waited() < limits::filter;
  // Once the programs that write to them are gone, filters see the end of their input.
  std::set<int> spared;
  const std::vector<int> survivors = process::kill_descendants([&](int pid) {
    if (setup_.is_own_helper(pid)) return true;
    const bool filter = is_filter(pid);
    const bool may_dump = !hurried_ && waited() < limits::core_dump;
    if ((filter && filters_have_time) || (may_dump && process::is_dumping_core(pid)))
      spared.insert(pid);
    if (filter && !spared.contains(pid) && remarks_.empty()) {
      remarks_.push_back(
          concat("killed process ", pid, " on ", printable(setup_.host_name),
                 ", which still read a pipe of a rank's; any output that it held is lost"));
    }
    return spared.contains(pid);
  });
  if (!spared.empty()) {
    for (const int pid : spared) {
      if (const int group = getpgid(pid); group > 0) kill(-group, SIGCONT);
    }
    return sweeper_.start(sweep_interval);
  }
  for (const int pid : survivors) {
    // Its children never become ours.
    if (const int group = getpgid(pid); killed_.stopped_groups.contains(group))
      kill(-group, SIGKILL);
    remarks_.push_back(concat("could not kill process ", pid, " on ", printable(setup_.host_name),
                              ", which is ", process::process_state(pid)));
  }
  swept_(std::move(remarks_));
}

void Aftermath::drain_output() {
  auto held = setup_.out.open_pipes();
  held.merge(setup_.err.open_pipes());
  if (!held.empty()) {
    setup_.remark({"open output",
                   concat("stopped reading the output of ", describe(held.begin()->second), " on ",
                          printable(setup_.host_name),
                          ", which a process that it started still holds open; "
                          "have the rank wait for that process, or send its output elsewhere")});
  }
  output_ = Output::finishing;
  look_at_output();
}

void Aftermath::look_at_output() {
  if (output_ != Output::finishing) return;
  const bool out_done = setup_.out.finish();
  if (setup_.err.finish() && out_done) output_ = Output::passed_on;
}

}  // namespace upmi::supervisor
