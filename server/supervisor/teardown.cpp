#include "server/supervisor/teardown.hpp"

#include <unistd.h>

#include <algorithm>

#include "libupmi/base/text.hpp"
#include "server/process/children.hpp"
#include "server/process/proc.hpp"
#include "server/supervisor/error_files.hpp"
#include "server/supervisor/limits.hpp"

namespace upmi::supervisor {
namespace {

using engine::HostPhase;

constexpr std::chrono::milliseconds poll_interval{100};
// The verdict follows the clean-up, so that wait is polled more often.
constexpr std::chrono::milliseconds clean_up_interval{5};
constexpr std::chrono::seconds background_notice_after{2};

struct BackgroundJob {
  int pid = 0;
  RankId rank;  // Whose output it holds open.
};

// A daemon, which has called setsid(), does not count.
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

}  // namespace

// --- The engine's actions

void Teardown::carry_out(const engine::SignalRanks& signal) {
  if (is_terminating(signal.signal)) segments_.note_those_in_use();
  // A host without ranks may have other children: its ssh logins.
  if (setup_.starter.any_here()) ranks_.signal(signal);
  if (is_terminating(signal.signal)) poller_.start(poll_interval);
}

void Teardown::carry_out(const engine::AwaitBackground& order) {
  background_ = BackgroundWait{order.respite, io::monotonic_now()};
  poll();
}

void Teardown::carry_out(const engine::Inspect& /*inspect*/) {
  segments_.note_those_in_use();
  ranks_.inspect();
  if (const std::string& folder = setup_.starter.error_folder(); !folder.empty())
    find_error_files(engine_, folder);
  poll();
}

void Teardown::carry_out(const engine::Terminate& terminate) {
  ranks_.terminate(terminate);
  poller_.start(poll_interval);
}

void Teardown::carry_out(const engine::Kill& kill) {
  setup_.sockets.stop();
  segments_.note_those_in_use();
  ranks_.kill(kill.spared);
  // A rank that is spared, because its wrapper has closed PMI_FD, can say so once it is refused.
  const auto is_outside = [&](engine::ProcessId id) { return !engine_.process(id).init_at; };
  if (std::ranges::any_of(kill.spared, is_outside)) setup_.sockets.close_connector();
  poll();
}

void Teardown::carry_out(const engine::CleanUp& clean_up) {
  background_.reset();
  if (pmix::Gate* gate = setup_.starter.gate()) gate->begin_stop();
  clean_up_.emplace(
      CleanUpWait{.since = io::monotonic_now(),
                  .has_yet_to_sweep = clean_up.kill_strays && setup_.starter.any_here(),
                  .tails_to_read = clean_up.suspects});
  poll();
}

// --- The waits

void Teardown::poll() {
  bool is_waiting = await_batch();
  is_waiting |= ranks_.check_lingering();
  is_waiting |= await_background();
  is_waiting |= await_kill();
  if (await_clean_up()) return poller_.start(clean_up_interval);
  if (is_waiting) poller_.start(poll_interval);
}

// The ranks of a batch start together, even if the first has failed already. So the verdict of a
// small job does not depend on how its threads were scheduled.
bool Teardown::await_batch() {
  if (engine_.ending().phase() != HostPhase::inspecting) return false;
  if (setup_.starter.is_cloning() && !setup_.starter.is_slow()) return true;
  engine_.ending().inspected();
  return false;
}

bool Teardown::await_background() {
  if (!background_) return false;
  const engine::Respite respite = background_->respite;
  const bool remains = respite == engine::Respite::after_success ? has_background_job(*background_)
                                                                 : ranks_.any_stray_is_ending();
  if (remains) return true;
  background_.reset();
  engine_.ending().idle(respite);
  return false;
}

bool Teardown::has_background_job(BackgroundWait& wait) {
  const auto pipes = setup_.output.open_pipes();
  const auto job = find_background_job(pipes, setup_.is_own_helper);
  if (job && io::monotonic_now() - wait.since >= background_notice_after &&
      setup_.rules.notice_after) {
    engine_.remark(
        {"background job",
         concat("waiting for process ", job->pid, " (", printable(process::command_name(job->pid)),
                ") on ", printable(engine_.roster().host_name), ", which holds the output of ",
                describe(job->rank),
                " open; to not wait, start it with setsid, or give --exit-timeout")});
  }
  // One search can miss a job that is just forking, or moving its descriptors.
  const bool missed_before = std::exchange(wait.missed_job, !job);
  return job || (!pipes.empty() && !missed_before);
}

bool Teardown::await_kill() {
  const HostPhase phase = engine_.ending().phase();
  return (phase == HostPhase::killing || phase == HostPhase::killing_at_once) &&
         ranks_.check_killed();
}

bool Teardown::await_clean_up() {
  if (!clean_up_) return false;
  if (const pmix::Gate* gate = setup_.starter.gate(); gate != nullptr && gate->is_stopping())
    return true;
  // Processes that were being cloned have been killed, but the worker may not have noticed yet.
  if (setup_.starter.is_cloning() && io::monotonic_now() - clean_up_->since < limits::stray_kill)
    return true;
  // The verdict is to name the core file, and the place of the crash. This comes before the sweep,
  // which would take an upmi-stacks that is just starting for a stray.
  if (ranks_.postmortem().is_searching() && !engine_.ending().is_hurried()) return true;
  if (await_sweep(*clean_up_) || await_tails(*clean_up_)) return true;
  std::vector<std::string> remarks = std::move(clean_up_->remarks);
  clean_up_.reset();

  if (const auto held = setup_.output.open_pipes(); !held.empty()) {
    engine_.remark({"open output",
                    concat("stopped reading the output of ", describe(held.begin()->second), " on ",
                           printable(engine_.roster().host_name),
                           ", which a process that it started still holds open; "
                           "have the rank wait for that process, or send its output elsewhere")});
  }
  engine_.ending().cleaned_up(std::move(remarks));
  setup_.on_ranks_gone();
  setup_.output.finish();
  return false;
}

bool Teardown::await_sweep(CleanUpWait& wait) {
  if (std::exchange(wait.has_yet_to_sweep, false)) {
    wait.sweep.emplace(StraySweep::Setup{engine_.roster().host_name, ranks_.kill_record(),
                                         setup_.job_inputs, setup_.output, setup_.is_own_helper});
  }
  if (!wait.sweep) return false;
  if (!wait.sweep->step(engine_.ending().is_hurried())) return true;
  wait.remarks = wait.sweep->remarks();
  wait.sweep.reset();
  if (auto remark = ranks_.memory_kills().remark()) wait.remarks.push_back(std::move(*remark));
  segments_.remove();
  return false;
}

// This comes after the sweep, since a filter such as tee may have held the last lines.
bool Teardown::await_tails(CleanUpWait& wait) {
  for (const RankId& rank : std::exchange(wait.tails_to_read, {})) {
    ++wait.tails_awaited;
    wait.tails_due = io::monotonic_now() + limits::stalled_file;
    setup_.output.read_tail(rank, [this, rank](const output::Tail& tail) {
      if (!clean_up_) return;
      engine_.ending().found_tail(rank, tail.lines());
      --clean_up_->tails_awaited;
    });
  }
  return wait.tails_awaited > 0 && io::monotonic_now() < wait.tails_due;
}

}  // namespace upmi::supervisor
