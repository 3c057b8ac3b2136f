#include "server/launch/user_side.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "libupmi/base/errors.hpp"
#include "libupmi/base/text.hpp"
#include "server/launch/front.hpp"
#include "server/process/children.hpp"

namespace upmi::launch {
namespace {

// Returns the launcher's status.
int write_report(output::Console& console, ReportFile& report, const Job& job,
                 const Verdict& verdict, std::span<const EarlierAttempt> earlier) {
  if (const auto fd = report.standard_stream()) {
    console.write(fd == STDOUT_FILENO ? output::Stream::out : output::Stream::err,
                  output::Author::upmi(), format_report(job, verdict, earlier));
  }
  try {
    report.write(job, verdict, earlier);
  } catch (const SystemError& error) {
    console.say(error.what());
    if (verdict.cause.status == 0) return 1;
  }
  return verdict.cause.status;
}

}  // namespace

UserSide::UserSide(io::Loop& loop, ReportFile& report, Hooks hooks)
    : loop_(loop),
      report_(report),
      hooks_(std::move(hooks)),
      signals_(loop, {.signalled = std::bind_front(&UserSide::signalled, this),
                      .child_exited = [this] { child_exited(); },
                      .front_lost = [this] { front_lost(); },
                      .manages_job = signals_whole_job}) {}

int UserSide::run_attempts(recovery::Site& site, recovery::Lineup lineup) {
  const JobSpec& spec = site.job().spec;
  const auto console_changed = [this] {
    if (run_ != nullptr) run_->console_changed();
  };
  console_.emplace(loop_, console_changed, spec.output);
  input_.emplace(loop_, spec.recovery.max_restarts > 0 && spec.stdin_rank);
  open_inquiries(site);
  timeout_ = spec.rules.timeout;
  epoch_ = suspended_since_.value_or(io::monotonic_now());
  const int status = recovery::Attempts(site, *this, std::move(lineup)).run();
  loop_.run_until([this] { return console().flushed(); });
  inquiries_.reset();
  return status;
}

// The job keeps the name of its first attempt there, and is also listed between attempts.
void UserSide::open_inquiries(const recovery::Site& site) {
  const auto listing = [this, &site] {
    const Job& job = site.job();
    return JobListing{job.placement.size, static_cast<int>(job.placement.hosts().size()), now(),
                      job.spec.programs.front().argv, hooks_.is_carried};
  };
  const auto ask_where = [this](View view, InquiryService::TellWhere reply) {
    if (run_ == nullptr) return reply(std::nullopt);
    run_->ask_where(std::move(view), std::move(reply));
  };
  inquiries_.emplace(loop_, site.job().name, InquiryService::Hooks{listing, ask_where});
}

void UserSide::attach(Listener& run) {
  run_ = &run;
  has_had_run_ = true;
  console().disown_open_lines();
}

void UserSide::detach() {
  run_ = nullptr;
  if (input_) input_->end();
}

void UserSide::say_failure(std::string_view line) {
  // A carried broker's terminal is a pseudo-terminal of the outer upmi, which may copy it to files.
  if (hooks_.is_carried) return say(line);
  console().say_failure(line);
}

int UserSide::conclude(const Job& job, const Verdict& verdict,
                       std::span<const EarlierAttempt> earlier) {
  return write_report(console(), report_, job, verdict, earlier);
}

std::optional<std::string> UserSide::obstacle_to_repeating_input() const {
  if (!input_ || input_->can_repeat()) return std::nullopt;
  return concat("more than ", io::InputReader::most_kept >> 20,
                " MiB of standard input has come through a pipe, and cannot be read again; "
                "redirect the input from a file");
}

// --- Time

Duration UserSide::now() const { return suspended_since_.value_or(io::monotonic_now()) - epoch_; }

std::optional<Cause> UserSide::stop_cause() const {
  if (stop_) return stop_;
  if (console_ && console_->loss()) return console_->loss();
  // A first attempt is always made, however short the limit, so that the verdict is a full one.
  if (!timeout_ || !has_had_run_ || now() < *timeout_) return std::nullopt;
  return Cause{CauseKind::timeout, timeout_status,
               concat("timed out after ", format_duration(*timeout_), " (--timeout)")};
}

void UserSide::pause_until(Duration time) {
  wait_until([&] { return now() >= time; }, time);
}

bool UserSide::wait_until(const std::function<bool()>& is_done) {
  return wait_until(is_done, Duration::max());
}

// The loop also wakes at `time`.
bool UserSide::wait_until(const std::function<bool()>& is_done, Duration time) {
  time = std::min(time, timeout_.value_or(time));
  io::Timer alarm(loop_, [] {});
  loop_.run_until([&] {
    if (is_done() || stop_cause()) return true;
    if (time != Duration::max() && !is_suspended() && !alarm.running()) alarm.start(time - now());
    return false;
  });
  return is_done();
}

// --- Signals

void UserSide::signalled(int signal, SignalRoute route) {
  if (is_job_control(signal)) set_suspended(signal == SIGTSTP);
  note_signal(signal);
  if (run_ != nullptr) run_->signalled(signal, route);
}

void UserSide::note_signal(int signal) {
  // A scheduler's warning that finds no rank to hear it means that no further attempt should begin.
  const bool is_between_attempts = console_ && (run_ == nullptr || run_->has_verdict());
  if (is_terminating(signal) || (is_warning(signal) && is_between_attempts)) {
    stop({CauseKind::interrupted, signal_status_base + signal,
          concat("received ", describe_signal(signal), console_ ? "" : " before the job began")});
  }
}

void UserSide::set_suspended(bool suspended) {
  if (suspended == is_suspended()) return;
  const Duration now = io::monotonic_now();
  epoch_ += now - suspended_since_.value_or(now);
  suspended_since_ = suspended ? std::optional(now) : std::nullopt;
  hooks_.suspended(suspended);
}

void UserSide::front_lost() {
  const std::string host = host_name();
  const Cause cause{CauseKind::launcher_failed, 1,
                    concat("the launcher on ", printable(host), " was killed"), host};
  stop(cause);
  if (run_ != nullptr) run_->front_lost(cause);
}

void UserSide::stop(Cause why) {
  // A run decides for itself how long a stalled reader is waited for.
  if (console_ && run_ == nullptr) console_->limit_patience(why);
  if (!stop_) stop_ = std::move(why);
}

void UserSide::child_exited() {
  if (run_ != nullptr) return run_->child_exited();
  try {
    process::reap_children(hooks_.child_exited);
  } catch (...) {
    // The launch may outlive the failure of this login, and the signal stood for other exits too.
    kill(getpid(), SIGCHLD);
    throw;
  }
}

int deliver_failed_start(const Job& job, ReportFile& report, const std::exception& error) {
  Verdict verdict{{CauseKind::not_started, status_of(error), explain(error)}};
  Cause& cause = verdict.cause;
  if (cause.status == timeout_status) cause.kind = CauseKind::timeout;
  if (cause.status > signal_status_base) cause.kind = CauseKind::interrupted;
  io::Loop loop;
  output::Console console(loop, [] {});
  console.limit_patience(cause);
  console.say_failure(cause.text);
  const int status = write_report(console, report, job, verdict, {});
  loop.run_until([&] { return console.flushed(); });
  return status;
}

}  // namespace upmi::launch
