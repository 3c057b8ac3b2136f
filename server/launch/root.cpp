#include "server/launch/root.hpp"

#include <algorithm>

#include "libupmi/base/text.hpp"

namespace upmi::launch {
namespace {

constexpr std::chrono::milliseconds stall_before_verdict{500};
constexpr std::chrono::seconds silence_before_verdict{3};
// Shorter than supervisor::limits::stalled_file, so the root knows of a loss before it happens.
constexpr Duration least_patience_for_files = std::chrono::seconds{1};

}  // namespace

Root::Root(io::Loop& loop, UserSide& user, const Job& job, Supervisor::Setup setup,
           Supervisor::Hooks hooks, RemoteOutput remote)
    : loop_(loop),
      user_(user),
      job_(job),
      remote_(std::move(remote)),
      console_(user.console()),
      supervisor_(loop, job, std::move(setup), console_, with_own_hooks(std::move(hooks))),
      file_patience_(loop, [this] { check_files(); }) {
  // An output file that cannot be opened is to be found before any rank starts.
  if (console_.is_opening()) supervisor_.hold_start();
  user.attach(*this);
}

Root::Supervisor::Hooks Root::with_own_hooks(Supervisor::Hooks hooks) {
  hooks.conclude = [this](Verdict verdict) {
    verdict_ = std::move(verdict);
    check_patience();
  };
  hooks.ranks_gone = [this] { check_patience(); };
  hooks.hurried = [this] { hurry(); };
  hooks.tell_where = [this](engine::TellWhere tell) {
    replies_.extract(tell.serial).mapped()(std::move(tell.where));
  };
  return hooks;
}

void Root::ask_where(View view, InquiryService::TellWhere reply) {
  supervisor_.tell([&](engine::Engine& engine) {
    const auto serial = engine.ask_where(std::move(view));
    if (!serial) return reply(std::nullopt);
    replies_.emplace(*serial, std::move(reply));
  });
}

void Root::console_changed() {
  // If the job is ending anyway, ranks that are cleaning up may go on without their output.
  if (const auto loss = console_.loss(); loss && !leaving_) {
    const bool is_start = loss->kind == CauseKind::not_started;
    supervisor_.report(is_start ? engine::Fact::start_failed : engine::Fact::output_lost, *loss);
  }
  if (!console_.is_opening()) supervisor_.release_start();
  remote_.console_has_room();
  supervisor_.output_has_room();
}

void Root::signalled(int signal, SignalRoute route) {
  if (is_terminating(signal)) {
    leave({CauseKind::interrupted, signal_status_base + signal,
           concat("received ", describe_signal(signal), " before all output had been read")});
  }
  supervisor_.signalled(signal, route);
}

void Root::front_lost(const Cause& cause) {
  leave(cause);
  hurry();
  supervisor_.report(engine::Fact::launcher_failed, cause);
}

void Root::leave(Cause why) {
  if (!leaving_) leaving_ = std::move(why);
  check_patience();
}

void Root::hurry() {
  patience_ = Duration{};
  check_patience();
}

// A launcher that is to exit stops waiting for a stalled reader, but only once its ranks are gone.
void Root::check_patience() {
  if (!leaving_ || !patience_ || !supervisor_.ranks_gone()) return;
  console_.limit_patience(*leaving_, *patience_);
  // A further signal must not put this off, but a hurry brings it forward.
  const Duration due = io::monotonic_now() + std::max(*patience_, least_patience_for_files);
  if (!verdict_ || due >= files_due_) return;
  files_due_ = due;
  file_patience_.start(due - io::monotonic_now());
}

// Output that is still missing, although the console is idle, waits for a rank's file.
void Root::check_files() {
  if (has_all_output()) return;
  if (!console_.flushed()) return file_patience_.start(least_patience_for_files);
  file_loss_ = leaving_;
  supervisor_.hurry_files();
}

Verdict Root::await_verdict() {
  if (user_.is_suspended()) supervisor_.signalled(SIGTSTP, SignalRoute::front);
  loop_.run_until([&] { return verdict_.has_value(); });
  Verdict verdict = std::move(verdict_.value());

  // Neither a reader of standard output nor a file that has stalled may keep a failure from the
  // user. A rank's file may be on another host, where it only shows in that no more output comes.
  const Duration began = io::monotonic_now();
  const auto has_stalled = [&] {
    const Duration now = io::monotonic_now();
    return console_.flushed(output::Stream::out)
               ? now - std::max(began, console_.last_write()) >= silence_before_verdict
               : now - began >= stall_before_verdict;
  };
  io::Timer next_check(loop_, [] {});
  loop_.run_until([&] {
    if (is_all_written() && !console_.is_opening()) return true;
    if (verdict.cause.kind == CauseKind::none) return false;
    if (!next_check.running()) next_check.start(stall_before_verdict);
    return has_stalled() && console_.flushed(output::Stream::err);
  });

  const std::optional<Cause> loss = console_.loss();
  if (verdict.cause.kind == CauseKind::none) {
    verdict.cause = loss.value_or(file_loss_.value_or(remote_.loss().value_or(Cause{})));
  } else if (loss && loss->kind == CauseKind::launcher_failed && loss->text != verdict.cause.text) {
    verdict.remarks.push_back("also: " + loss->text);
  }
  return verdict;
}

void Root::await_end() {
  loop_.run_until([this] { return is_all_written(); });
  for (const auto& [serial, reply] : std::exchange(replies_, {})) reply(std::nullopt);
}

}  // namespace upmi::launch
