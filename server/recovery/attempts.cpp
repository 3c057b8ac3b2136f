#include "server/recovery/attempts.hpp"

#include <span>
#include <utility>

#include "libupmi/base/errors.hpp"
#include "libupmi/base/text.hpp"
#include "server/recovery/health_check.hpp"

namespace upmi::recovery {
namespace {

// A fixed lineup may have no labels.
const std::string& name_of_host(const Job& job, int host) {
  return (job.host_labels.empty() ? job.machine_names : job.host_labels).at(host);
}

void announce(User& user, const Verdict& verdict) {
  const std::vector<std::string> lines = describe(verdict);
  if (lines.empty()) return;
  user.say_failure(lines.front());
  for (const std::string& line : std::span(lines).subspan(1)) user.say(line);
}

}  // namespace

Attempts::Attempts(Site& site, User& user, Lineup lineup)
    : site_(site),
      user_(user),
      lineup_(std::move(lineup)),
      rules_(site.job().spec.recovery),
      pacer_(rules_.restart_interval) {}

int Attempts::run() {
  while (true) {
    const std::optional<Cause> obstacle = prepare_hosts();
    const Job job = next_job();
    has_run_ = !obstacle;
    const Verdict verdict = obstacle ? Verdict{*obstacle} : site_.run(job);
    const Duration ended = user_.now();
    announce(user_, verdict);

    if (obstacle || !arrange_restart(verdict)) {
      // The report does not wait for output that has stalled.
      const int status = user_.conclude(job, verdict, history_);
      end_run();
      return status;
    }
    if (!job.spec.report_path.empty()) {
      history_.push_back({job.name, job.elapsed, ended, verdict.cause});
    }
    pause_until(pacer_.next_start(job.elapsed, ended));
  }
}

void Attempts::pause_until(Duration time) {
  const auto pause = std::chrono::ceil<std::chrono::seconds>(time - user_.now());
  if (pause > std::chrono::seconds{1} && site_.job().spec.rules.notice_after) {
    user_.say(concat("waiting ", format_duration(pause),
                     ", since attempts keep failing at once (--restart-interval)"));
  }
  user_.pause_until(time);
}

Job Attempts::next_job() const {
  Job job = site_.job();
  job.restart_count = restarts_;
  job.elapsed = user_.now();
  if (restarts_ > 0) give_fresh_keys(job);
  return job;
}

std::vector<int> Attempts::end_run() {
  return std::exchange(has_run_, false) ? site_.end_run() : std::vector<int>();
}

// --- After an attempt

// Says why not, if the user might have expected a restart.
bool Attempts::may_restart(const Verdict& verdict) {
  if (rules_.max_restarts == 0 || !is_failure(verdict.cause)) return false;
  const std::optional<Cause> stop = user_.stop_cause();
  if (stop && stop->kind == verdict.cause.kind) return false;
  std::optional<std::string> objection = objection_to_restart(rules_, verdict, restarts_);
  if (!objection && stop) objection = stop->text;
  if (!objection) objection = user_.obstacle_to_repeating_input();
  if (objection) user_.say("not restarting: " + *objection);
  return !objection;
}

bool Attempts::arrange_restart(const Verdict& verdict) {
  if (!may_restart(verdict)) return false;
  std::vector<int> missing = end_run();
  must_regroup_ = !missing.empty();
  // A job that is being killed waits only seconds for a host, which may yet be back in time.
  if (must_regroup_) missing = site_.call_roll(std::move(missing));
  // A signal may have come meanwhile.
  if (!may_restart(verdict)) return false;

  for (const int host : missing) lineup_.drop({host, "was lost"});
  lineup_.blame(blamed_host(verdict.cause));
  const auto [notes, shortage] = lineup_.settle();
  if (shortage) {
    user_.say("not restarting: " + shortage->text);
    return false;
  }
  ++restarts_;
  std::string line = concat("restarting (", restarts_, " of ", rules_.max_restarts, ')');
  for (const std::string& note : notes) append(line, "; ", note);
  user_.say(line);
  must_regroup_ |= !notes.empty();
  healthy_.clear();
  checked_again_.clear();
  return true;
}

// --- Before an attempt

// Returns what keeps the attempt from being made. Each turn either brings the hosts closer to being
// ready, or takes a host out of the lineup.
std::optional<Cause> Attempts::prepare_hosts() {
  while (true) {
    if (std::optional<Cause> stop = user_.stop_cause()) return stop;
    const std::vector<int> unchecked = unchecked_hosts();
    if (!must_regroup_ && unchecked.empty()) return std::nullopt;
    std::optional<Cause> obstacle = must_regroup_ ? regroup() : check_health(unchecked);
    if (obstacle) return obstacle;

    auto [notes, shortage] = lineup_.settle();
    if (shortage) return std::move(shortage);
    for (const std::string& note : notes) user_.say(note);
    must_regroup_ = !notes.empty();
  }
}

std::optional<Cause> Attempts::regroup() try {
  for (Dropout& dropout : site_.regroup(lineup_)) lineup_.drop(std::move(dropout));
  return std::nullopt;
} catch (const std::runtime_error& error) {
  return Cause{CauseKind::not_started, 1, explain(error)};
}

// A spare is checked too. A rank may be spawned there, and the user learns early that it is bad.
std::vector<int> Attempts::unchecked_hosts() const {
  std::vector<int> hosts;
  if (rules_.health_check.empty()) return hosts;
  const Job& job = site_.job();
  for (int host = 0; host < std::ssize(job.slots); ++host) {
    const bool may_get_ranks = job.slots[host] > 0 || job.placement.count_on(host) > 0;
    if (may_get_ranks && !healthy_.contains(name_of_host(job, host))) hosts.push_back(host);
  }
  return hosts;
}

std::optional<Cause> Attempts::check_health(const std::vector<int>& hosts) {
  const Verdict verdict = site_.run(make_health_check(next_job(), hosts));
  const std::vector<int> lost = site_.end_run();
  if (std::optional<Cause> stop = user_.stop_cause()) return stop;
  if (verdict.was_interrupted || verdict.was_warned) {
    const int signal = verdict.cause.status - signal_status_base;
    return Cause{CauseKind::interrupted, signal > 0 ? verdict.cause.status : 1,
                 concat("received ", signal > 0 ? describe_signal(signal) : "a signal",
                        " during the health check")};
  }
  const std::vector<CheckResult> results = results_of_check(rules_, verdict);
  if (results.size() < hosts.size() && lost.empty()) return verdict.cause;

  for (const int host : lost) lineup_.drop({host, "was lost"});
  for (const auto& [rank, failure, began_late] : results) {
    const std::string& name = name_of_host(site_.job(), hosts.at(rank));
    // The loss of a host ends all checks, and may have ended this one.
    if (failure && !lost.empty()) continue;
    if (began_late && checked_again_.insert(name).second) continue;
    if (failure) lineup_.drop({hosts.at(rank), *failure, CauseKind::not_started});
    if (!failure) healthy_.insert(name);
  }
  return std::nullopt;
}

}  // namespace upmi::recovery
