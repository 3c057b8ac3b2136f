// `upmi start --hosts`: the launcher becomes broker 0, and starts the others through ssh or srun.

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "libupmi/base/errors.hpp"
#include "server/broker/address.hpp"
#include "server/broker/boot/boot.hpp"
#include "server/broker/boot/host_logins.hpp"
#include "server/broker/boot/root_plan.hpp"
#include "server/broker/boot/ssh_route.hpp"
#include "server/broker/fence.hpp"
#include "server/broker/leader.hpp"
#include "server/hosts/names.hpp"
#include "server/launch/progress_line.hpp"
#include "server/launch/setup.hpp"
#include "server/launch/survey.hpp"
#include "server/mpi/needs.hpp"
#include "server/process/children.hpp"
#include "server/recovery/lineup.hpp"

namespace upmi::broker {
namespace {

using namespace std::chrono_literals;
using recovery::Dropout;
using recovery::Lineup;

// The logins have been told to end, and a broker whose login ends this early exits.
void end_logins() {
  process::await_children(1s);
  for (const int login : process::list_children()) kill(-login, SIGKILL);
  process::kill_descendants();
}

void tell_user(std::string_view text) { write_all(STDERR_FILENO, concat("upmi: ", text, '\n')); }

// Owns the loop, the logins and broker 0. It links the hosts into a first tree, and into another
// one whenever the lineup changes.
class RootBroker {
 public:
  RootBroker(TreeOptions options, Cluster cluster, LoginPolicy policy, Job job, ReportFile& report)
      : options_(std::move(options)),
        cluster_(std::move(cluster)),
        first_job_(std::move(job)),
        leader_(loop_, report,
                {.plan = std::bind_front(&RootBroker::plan, this),
                 .user = {.child_exited = std::bind_front(&HostLogins::child_exited, &logins_),
                          .suspended = std::bind_front(&HostLogins::set_suspended, &logins_)},
                 .broker_lost = std::bind_front(&RootBroker::fence_off, this),
                 .call_roll = std::bind_front(&RootBroker::call_roll, this),
                 .regroup = std::bind_front(&RootBroker::regroup, this)}),
        logins_(loop_, cluster_, options_, policy,
                {.idle = [this](const std::string& host) { fence_.lift(host); },
                 .signalled = [this](int signal) { leader_.user().note_signal(signal); },
                 .show = std::bind_front(&RootBroker::show, this)}) {}

  // Throws only while the job has not begun, or if this process itself is in trouble.
  int run() {
    link_first_tree();
    const int status = leader_.lead(Lineup::with_spares(cluster_.hosts, first_job_));
    logins_.close();
    for (const std::string& words : logins_.take_dying_words()) tell_user(words);
    return status;
  }

 private:
  // Throws like Leader::await_tree().
  void link(const std::vector<Host>& hosts, Job job) try {
    job_ = std::move(job);
    RootBoot::Setup setup{
        .options = options_, .own_host = host_name(), .own_network = network_id()};
    setup.options.survey = launch::survey_for(job_.spec, job_.placement.host_of(0));
    // From the first attempt on, the UserSide keeps the time.
    if (!has_begun_) {
      setup.timeout = job_.spec.rules.timeout;
      // A spare that can replace a host is worth the wait.
      if (!options_.may_regroup) setup.first_spare = job_.placement.hosts().back();
    }
    logins_.give_up_linking();
    logins_.link(hosts, leader_.new_tree(), std::move(setup));
    if (job_.spec.rules.notice_after) {
      progress_.emplace(loop_, std::bind_front(&RootBroker::describe_progress, this));
    }
    leader_.await_tree();
    progress_.reset();
    fence_ = {};
  } catch (const std::exception&) {
    progress_.reset();
    logins_.give_up_linking();
    throw;
  }

  std::string describe_progress(std::size_t width) {
    // The console may still be writing the output of the last attempt.
    if (has_begun_ && !leader_.user().console().flushed()) return "";
    const auto [hosts, greeted, awaited] = logins_.progress();
    const std::string text = concat("upmi: ", greeted, " of ", hosts, " hosts are up; ");
    if (awaited.empty()) return text + "waiting for them to connect to each other";
    const std::string start = text + "waiting for ";
    return start + abbreviate_hosts(awaited, width - std::min(width, start.size()));
  }

  void show(std::string_view line) {
    if (progress_) progress_->erase();
    write_all(STDERR_FILENO, concat(line, '\n'));
  }

  Plan plan(const std::vector<Machine>& machines) {
    if (!has_begun_ && needs_unit_counts(job_.spec)) {
      first_job_ = job_ = plan_job(cluster_, job_.spec, machines);
    }
    Plan plan = plan_runs(logins_.cluster(), job_, machines);
    logins_.note_tree_is_up();
    return plan;
  }

  // --- Before the job has begun

  void link_first_tree() {
    while (!has_begun_) {
      try {
        link(cluster_.hosts, first_job_);
        has_begun_ = true;
      } catch (const LoginFailure& failure) {
        if (!replace_unreachable_hosts(failure) && !go_on_without_spares(failure)) throw;
      }
    }
  }

  bool replace_unreachable_hosts(const LoginFailure& failure) {
    // Until the hosts have been surveyed, it may not be known which of them are spares.
    if (!options_.may_regroup || failure.brokers.empty() || needs_unit_counts(first_job_.spec)) {
      return false;
    }
    Lineup lineup = Lineup::with_spares(cluster_.hosts, first_job_);
    for (const int broker : failure.brokers) lineup.drop({broker, "cannot be reached"});
    const auto [notes, shortage] = lineup.settle();
    if (shortage) return false;
    tell_user(failure.what());
    for (const std::string& note : notes) tell_user(note);
    cluster_.hosts = lineup.hosts();
    first_job_ = lineup.renumber(std::move(first_job_));
    return true;
  }

  bool go_on_without_spares(const LoginFailure& failure) {
    const auto has_ranks = [&](int broker) { return first_job_.placement.count_on(broker) > 0; };
    const bool is_needed_host = failure.brokers.empty()
                                    ? has_ranks(failure.suspect)
                                    : std::ranges::any_of(failure.brokers, has_ranks);
    if (is_needed_host || !has_spare_hosts(cluster_, first_job_)) return false;
    tell_user(failure.what());
    tell_user(
        concat("going on without the hosts that have no rank; ",
               options_.may_regroup ? "the job has no spare" : "nothing can be spawned on them"));
    leave_out_spare_hosts(cluster_, first_job_);
    // What has failed may be the step as a whole.
    if (cluster_.launcher == Launcher::slurm) {
      logins_.end_all();
      end_logins();
    }
    return true;
  }

  // --- Between attempts

  void fence_off(const LostBroker& lost) {
    // The ranks of a health check write no checkpoint.
    if (!leader_.may_restart_run()) return;
    fence_.add(lost, options_, logins_.cluster().hosts, job_.spec.rules, io::monotonic_now());
  }

  void tell_dying_words() {
    for (const std::string& words : logins_.take_dying_words()) leader_.user().say(words);
  }

  std::vector<int> call_roll(std::vector<int> missing) {
    tell_dying_words();
    logins_.call_roll();
    leader_.close_tree();
    await_fence();
    std::erase_if(missing, [this](int broker) { return logins_.has_answered(broker); });
    return missing;
  }

  std::vector<Dropout> regroup(const Lineup& lineup) {
    launch::UserSide& user = leader_.user();
    tell_dying_words();
    // A link may fail because a host has just died, and the next round then finds that host.
    for (int tries_left = 2; !user.stop_cause(); --tries_left) {
      try {
        link(lineup.hosts(), lineup.renumber(first_job_));
        break;
      } catch (const std::runtime_error& error) {
        leader_.close_tree();
        if (user.stop_cause()) break;
        const auto* failure = dynamic_cast<const LoginFailure*>(&error);
        const bool names_hosts = failure != nullptr && !failure->brokers.empty();
        if (!names_hosts && tries_left == 0) throw;
        user.say(error.what());
        if (!names_hosts) continue;
        std::vector<Dropout> dropouts;
        dropouts.reserve(failure->brokers.size());
        for (const int broker : failure->brokers) dropouts.push_back({broker, "cannot be reached"});
        return dropouts;
      }
    }
    return {};
  }

  void await_fence() {
    launch::UserSide& user = leader_.user();
    const auto time_left = [this] { return fence_.end() - io::monotonic_now(); };
    io::Timer notice(loop_, [&] {
      const std::vector<std::string> hosts = fence_.fenced_hosts(io::monotonic_now());
      if (hosts.empty() || !job_.spec.rules.notice_after) return;
      user.say(concat(
          "waiting up to ", format_duration(std::chrono::ceil<std::chrono::seconds>(time_left())),
          " for an answer from ", printable(without_user(hosts.front())),
          hosts.size() > 1 ? concat(" and ", hosts.size() - 1, " more") : "",
          ", or until the old ranks there are certain to be dead (--host-timeout, --grace)"));
    });
    notice.start(1s);
    io::Timer alarm(loop_, [] {});
    user.wait_until([&] {
      const Duration left = time_left();
      if (left > Duration{}) alarm.start(left);
      return left <= Duration{};
    });
  }

  TreeOptions options_;
  Cluster cluster_;  // With the hosts of the first tree.
  Job first_job_;    // For those hosts.
  Job job_;          // For the hosts of the current tree, before their machines are known.
  bool has_begun_ = false;
  Fence fence_;
  io::Loop loop_;
  Leader leader_;
  HostLogins logins_;
  std::optional<launch::ProgressLine> progress_;  // While a tree is being linked.
};

}  // namespace

int run_root(TreeOptions options, Cluster cluster, JobSpec spec) {
  Job job = plan_job(cluster, std::move(spec), {});
  options.may_regroup = job.spec.recovery.uses_spares();
  if (has_spare_hosts(cluster, job) && !options.may_regroup &&
      (job.spec.pmi == PmiOffer::none || std::ranges::none_of(job.spec.programs, mpi::may_spawn))) {
    leave_out_spare_hosts(cluster, job);
  }
  ReportFile report(job.spec.report_path, job.spec.rules.timeout);
  // No rank runs below the root but through a broker, which cleans up after it. What ssh leaves
  // running is a connection that the user's other programs share.
  const bool adopts_orphans = cluster.launcher != Launcher::ssh;
  if (const auto status = launch::fork_root_supervisor(job, report, adopts_orphans)) return *status;

  try {
    PortRange& ports = options.network.ports;
    if (cluster.launcher == Launcher::slurm && ports.low == 0) {
      const io::Interruptible while_asking;
      ports = srun_port_range(job.spec.rules.timeout);
    }
    const LoginPolicy policy = choose_login_policy(cluster, options.may_regroup);
    reserve_login_descriptors(policy.most_own_logins(cluster.hosts.size()));
    return RootBroker(std::move(options), std::move(cluster), policy, job, report).run();
  } catch (const std::exception& error) {
    end_logins();
    return launch::deliver_failed_start(job, report, error);
  }
}

}  // namespace upmi::broker
