// The loop of every launch: runs the job, and runs it again for as long as that is called for.
//
//   until a verdict is final:
//     regroup        if the hosts have changed: link them anew
//     health check   on each host that has not passed since the last attempt
//     attempt        one run of the job
//     roll call      if hosts are missing: wait until they answer, or their ranks must be dead
//
// The loop does no I/O of its own, so the simulator runs it unchanged.
#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/job/report.hpp"
#include "server/recovery/lineup.hpp"
#include "server/recovery/restart_rules.hpp"

namespace upmi::recovery {

// The hosts. Each method returns once its work is done.
class Site {
 public:
  virtual ~Site() = default;

  // The job for the current hosts, with a rendezvous port that no run has used.
  virtual const Job& job() const = 0;
  // Returns the verdict once the ranks' last output has been printed, or has stalled.
  virtual Verdict run(Job job) = 0;
  // Waits until that run is over on every host that answers. Returns the numbers of the others.
  virtual std::vector<int> end_run() = 0;

  // A site whose hosts are a Lineup::fixed() needs neither of these. Both return early for a
  // User::stop_cause().
  //
  // Waits until no rank of the last run can be alive. Returns those of the `missing` hosts that
  // have not answered meanwhile. No run can follow without a regroup().
  virtual std::vector<int> call_roll(std::vector<int> missing) { return missing; }
  // Links the hosts of the lineup. Returns the hosts that are in the way, after which the lineup
  // has to change again. Throws std::runtime_error if no host is to blame for a failure.
  virtual std::vector<Dropout> regroup(const Lineup& /*lineup*/) { return {}; }
};

// Whoever has started the launcher: a person, a script or a scheduler.
class User {
 public:
  virtual ~User() = default;

  // How long the job has run, over all attempts. It is the time that --timeout limits.
  virtual Duration now() const = 0;
  // Why no further run may begin: a signal, --timeout, or a loss of output.
  virtual std::optional<Cause> stop_cause() const = 0;
  // It returns early for a stop_cause().
  virtual void pause_until(Duration time) = 0;
  // Why another attempt could not be given the same standard input.
  virtual std::optional<std::string> obstacle_to_repeating_input() const = 0;

  virtual void say(std::string_view line) = 0;
  // The first line of a verdict, which names the cause.
  virtual void say_failure(std::string_view line) { say(line); }
  // Writes the report, and returns the launcher's status.
  virtual int conclude(const Job& job, const Verdict& verdict,
                       std::span<const EarlierAttempt> earlier) = 0;
};

// Owns the lineup and the history of one launch.
class Attempts {
 public:
  Attempts(Site& site, User& user, Lineup lineup);

  // Prints each attempt's verdict, and returns the launcher's status. Call it once.
  int run();

 private:
  std::optional<Cause> prepare_hosts();
  std::optional<Cause> regroup();
  std::optional<Cause> check_health(const std::vector<int>& hosts);
  std::vector<int> unchecked_hosts() const;
  Job next_job() const;
  void pause_until(Duration time);
  bool may_restart(const Verdict& verdict);
  bool arrange_restart(const Verdict& verdict);
  std::vector<int> end_run();

  Site& site_;
  User& user_;
  Lineup lineup_;
  Recovery rules_;
  Pacer pacer_;
  int restarts_ = 0;
  bool has_run_ = false;  // Site::end_run() is due.
  bool must_regroup_ = false;
  std::set<std::string> healthy_;        // The labels of the hosts that have passed the check.
  std::set<std::string> checked_again_;  // Of those whose check began late. Each gets one more.
  std::vector<EarlierAttempt> history_;
};

}  // namespace upmi::recovery
