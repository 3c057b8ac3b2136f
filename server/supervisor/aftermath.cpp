#include "server/supervisor/aftermath.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "libupmi/base/text.hpp"
#include "server/mpi/segments.hpp"
#include "server/process/children.hpp"
#include "server/process/filters.hpp"
#include "server/process/proc.hpp"
#include "server/supervisor/limits.hpp"

namespace upmi::supervisor {
namespace {

constexpr std::chrono::milliseconds sweep_interval{5};
constexpr std::chrono::milliseconds output_interval{100};

}  // namespace

Aftermath::Aftermath(io::Loop& loop, Setup setup)
    : setup_(std::move(setup)),
      began_(std::time(nullptr)),
      sweeper_(loop, [this] { sweep(); }),
      output_ticker_(loop, [this] { tick_output(); }) {
  struct stat input {};
  if (fstat(setup_.job_input, &input) == 0) job_input_ = input.st_ino;
}

void Aftermath::begin_waiting() { wait_began_ = last_output_ = io::monotonic_now(); }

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
  begin_waiting();
  sweep();
}

// In a rank that was killed, a loop that reads its tasks from a pipe must not go on with them.
bool Aftermath::is_filter(int pid) const {
  const ino_t input = process::input_pipe_of(pid).value_or(job_input_);
  return input != job_input_ &&
         (!killed_.stopped_groups.contains(getpgid(pid)) || killed_.written_pipes.contains(input) ||
          process::is_common_filter(pid));
}

void Aftermath::sweep() {
  const bool filters_have_time =
      !hurried_ && quiet_time() < limits::quiet_filter_after_failure && waited() < limits::filter;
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
  mpi::remove_segments(began_);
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
  output_ = Output::draining;
  begin_waiting();
  setup_.out.read_ready();
  setup_.err.read_ready();
  output_ticker_.start(output_interval);
  look_at_output();
}

void Aftermath::look_at_output() {
  if (output_ == Output::draining && setup_.out.all_closed() && setup_.err.all_closed()) {
    output_ = Output::finishing;
  }
  if (output_ != Output::finishing) return;
  output_ticker_.stop();
  const bool out_done = setup_.out.finish();
  if (setup_.err.finish() && out_done) output_ = Output::passed_on;
}

// What the pipes hold when the time is up is still passed on, however slow the reader is.
void Aftermath::tick_output() {
  output_ticker_.start(output_interval);
  const Duration quiet = quiet_time();
  if (!hurried_ && quiet < limits::quiet_pipe && waited() < limits::open_pipe) return;
  const auto is_finishing = [&](int pid) {
    return is_filter(pid) && process::input_has_ended(pid);
  };
  if (!hurried_ && quiet < limits::quiet_filter && waited() < limits::filter &&
      std::ranges::any_of(process::list_children(), is_finishing)) {
    return;
  }
  stop_reading();
}

void Aftermath::stop_reading() {
  std::vector<RankId> holders = setup_.out.open_sources();
  if (holders.empty()) holders = setup_.err.open_sources();
  if (!holders.empty()) {
    setup_.remark({"open output",
                   concat("stopped reading the output of ", describe(holders.front()), " on ",
                          printable(setup_.host_name),
                          ", which a process that it started still holds open; "
                          "have the rank wait for that process, or send its output elsewhere")});
  }
  output_ = Output::finishing;
  look_at_output();
}

}  // namespace upmi::supervisor
