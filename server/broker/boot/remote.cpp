// `upmi broker --placed`: a broker that the root has started through a login.

#include <sys/stat.h>
#include <unistd.h>

#include "libupmi/base/errors.hpp"
#include "server/broker/address.hpp"
#include "server/broker/boot/boot.hpp"
#include "server/broker/boot/login_environment.hpp"
#include "server/broker/boot/login_relay.hpp"
#include "server/broker/boot/remote_boot.hpp"
#include "server/broker/follower.hpp"
#include "server/io/line_reader.hpp"
#include "server/io/pipe.hpp"
#include "server/launch/front.hpp"
#include "server/process/descriptor_limit.hpp"

namespace upmi::broker {
namespace {

supervisor::Workplace prepare_for(const Plan& plan) {
  return plan.login ? adopt(*plan.login, plan.job.spec) : supervisor::Workplace{};
}

void tell_root(const BootLine& line) { write_all(STDOUT_FILENO, format_boot_line(line)); }

std::string slurm_node() {
  return std::string(environment_variable("SLURMD_NODENAME").value_or(""));
}

// Owns the loop and this end of the login. It joins one tree in each round that the root calls,
// unless the root makes a relay of it.
class RemoteBroker {
 public:
  explicit RemoteBroker(const launch::Watchdog& watchdog)
      : follower_(loop_, {.prepare = prepare_for,
                          .signalled = [this](int signal) { report_signal(signal); },
                          .child_exited = std::bind_front(&RemoteBroker::child_exited, this),
                          .watchdog = &watchdog}),
        login_(loop_, io::copy_of_stdin(), [this](std::string_view line) { hear(line); }),
        patience_(loop_, [] {}) {}

  int run() {
    int status = 1;
    do {
      round_ = called_round_;
      if (join_tree()) {
        status = follower_.follow();
        await_next_round();
      }
    } while (is_called() && !follower_.must_exit() && !relay_);
    if (!relay_) return status;
    LoginRelay& relay = *relay_;
    loop_.run_until([&] { return login_.ended() || !relay.has_logins(); });
    relay.close();
    return 0;
  }

  bool is_in_tree() const { return follower_.tree_is_up(); }

 private:
  bool is_called() const { return called_round_ > round_; }
  // The root has ended the launch, or is gone.
  bool is_deserted() const {
    return login_.ended() || (time_between_trees_ && !patience_.running());
  }

  void hear(std::string_view text) {
    const std::optional<BootLine> line = parse_boot_line(text);
    if (!line) return;
    if (!relay_ && boot_ && std::holds_alternative<OpenLogin>(line->message)) {
      relay_.emplace(loop_, [](const BootMessage& message) { tell_root({std::nullopt, message}); });
    }
    if (relay_) return relay_->hear(line->message);
    const auto* assignment = std::get_if<Assignment>(&line->message);
    if (assignment != nullptr && assignment->options.may_regroup) {
      time_between_trees_ = patience_between_trees(assignment->options);
    }
    if (time_between_trees_) patience_.start(*time_between_trees_);
    const int round = line->round.value_or(called_round_);
    if (round > called_round_) {
      called_round_ = round;
      follower_.abandon_tree();
    }
    if (boot_ && round == round_ && !is_called()) boot_->hear(line->message);
  }

  void child_exited(int pid, const Exit& exit) {
    if (relay_) relay_->child_exited(pid, exit);
  }

  void report_signal(int signal) const {
    if (time_between_trees_) tell_root({std::nullopt, GotSignal{slurm_node(), signal}});
  }

  // Returns whether the tree of this round is up.
  bool join_tree() {
    RemoteBoot& boot =
        boot_.emplace(loop_, follower_.new_tree(), Greeting{slurm_node(), network_id()},
                      [this](const BootMessage& message) {
                        tell_root({round_, message});
                      });
    const auto is_decided = [&] {
      return is_in_tree() || is_called() || boot.is_over() || follower_.must_exit() || relay_;
    };
    while (!is_decided()) {
      try {
        loop_.run_until([&] { return is_decided() || is_deserted(); });
        if (is_deserted()) boot.login_ended();
      } catch (const std::exception& error) {
        if (is_in_tree()) throw;
        boot.fail(explain(error));
      }
    }
    boot_.reset();
    return is_in_tree();
  }

  void await_next_round() {
    if (!time_between_trees_) return;
    loop_.run_until([this] { return is_called() || is_deserted() || follower_.must_exit(); });
  }

  io::Loop loop_;
  Follower follower_;
  std::optional<RemoteBoot> boot_;
  std::optional<LoginRelay> relay_;
  io::LineReader login_;
  int round_ = 0;
  int called_round_ = 0;
  std::optional<Duration> time_between_trees_;  // Set if the root may regroup.
  io::Timer patience_;  // Runs for that long after each of the root's lines.
};

}  // namespace

int run_remote() {
  struct stat input {};
  if (fstat(STDIN_FILENO, &input) != 0 || !(S_ISFIFO(input.st_mode) || S_ISSOCK(input.st_mode))) {
    throw UsageError(
        "--placed is for upmi start to use, through a login that passes its input on and has no "
        "terminal (no ssh -t)");
  }
  launch::Watchdog watchdog;
  if (const auto status = launch::fork_supervisor({.watchdog = &watchdog})) {
    if (*status != 0) tell_root({std::nullopt, Farewell{slurm_node()}});
    return *status;
  }
  process::grow_descriptor_table();
  std::optional<RemoteBroker> broker;
  try {
    return broker.emplace(watchdog).run();
  } catch (const std::exception& error) {
    if (broker && broker->is_in_tree()) throw;
    tell_root({std::nullopt, BootFailure{explain(error), slurm_node()}});
    return 1;
  }
}

}  // namespace upmi::broker
