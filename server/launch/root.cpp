#include "server/launch/root.hpp"

#include <unistd.h>

#include "libupmi/base/errors.hpp"
#include "libupmi/base/text.hpp"

namespace upmi::launch {
namespace {

// Prints the verdict after the ranks' last output, and writes the report.
int deliver_verdict(io::Loop& loop, output::Console& console, ReportFile& report, const Job& job,
                    Verdict verdict, const RemoteOutput& remote) {
  const auto all_written = [&] { return remote.arrived() && console.flushed(); };
  // A reader of standard output that has stalled should not keep a failure from the user.
  io::Timer patience(loop, [] {});
  patience.start(std::chrono::milliseconds{500});
  loop.run_until([&] {
    return all_written() ||
           (verdict.cause.kind != CauseKind::none && !patience.running() &&
            !console.flushed(output::Stream::out) && console.flushed(output::Stream::err));
  });

  if (verdict.cause.kind == CauseKind::none) {
    verdict.cause = console.loss().value_or(remote.loss().value_or(Cause{}));
  } else if (const auto loss = console.loss();
             loss && loss->kind == CauseKind::launcher_failed && loss->text != verdict.cause.text) {
    verdict.remarks.push_back("also: " + loss->text);
  }
  for (const std::string& line : describe(verdict)) console.say(line);
  if (const auto fd = report.standard_stream()) {
    console.write(fd == STDOUT_FILENO ? output::Stream::out : output::Stream::err,
                  output::Author::upmi(), format_report(job, verdict));
  }
  try {
    report.write(job, verdict);
  } catch (const SystemError& error) {
    console.say(error.what());
    if (verdict.cause.status == 0) verdict.cause.status = 1;
  }
  loop.run_until(all_written);
  return verdict.cause.status;
}

}  // namespace

Root::Root(io::Loop& loop, const Job& job, Supervisor::Setup setup, Supervisor::Hooks hooks,
           RemoteOutput remote)
    : loop_(loop),
      job_(job),
      remote_(std::move(remote)),
      console_(
          loop, [this] { console_changed(); }, job.spec.output),
      supervisor_(loop, job, std::move(setup), console_, with_own_hooks(std::move(hooks))),
      desk_(loop, job.name,
            {[this] { return listing(); }, std::bind_front(&Root::ask_where, this)}) {}

Root::Supervisor::Hooks Root::with_own_hooks(Supervisor::Hooks hooks) {
  hooks.conclude = [this](Verdict verdict) { verdict_ = std::move(verdict); };
  hooks.ranks_gone = [this] { check_patience(); };
  hooks.hurried = [this] { hurry(); };
  hooks.tell_where = [this](engine::TellWhere tell) {
    replies_.extract(tell.serial).mapped()(std::move(tell.where));
  };
  return hooks;
}

JobListing Root::listing() const {
  const engine::Process* first = supervisor_.roster().find({});
  return {job_.placement.size, static_cast<int>(job_.placement.hosts().size()),
          io::monotonic_now() - began_, job_.spec.programs.front().argv,
          first != nullptr && first->gives_own_verdict};
}

void Root::ask_where(View view, std::function<void(WhereAnswer)> reply) {
  supervisor_.tell([&](engine::Engine& engine) {
    const auto serial = engine.ask_where(std::move(view));
    if (!serial) return reply(std::nullopt);
    replies_.emplace(*serial, std::move(reply));
  });
}

void Root::console_changed() {
  // If the job is ending anyway, ranks that are cleaning up may go on without their output.
  if (const auto loss = console_.loss(); loss && !leaving_) {
    supervisor_.report(engine::Fact::output_lost, *loss);
  }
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

void Root::front_lost() {
  const std::string host = host_name();
  const Cause cause{CauseKind::launcher_failed, 1,
                    concat("the launcher on ", printable(host), " was killed"), host};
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
  if (leaving_ && patience_ && supervisor_.ranks_gone())
    console_.limit_patience(*leaving_, *patience_);
}

int Root::finish(ReportFile& report) {
  loop_.run_until([&] { return verdict_.has_value(); });
  RemoteOutput all = remote_;
  all.arrived = [this] { return supervisor_.output_passed_on() && remote_.arrived(); };
  return deliver_verdict(loop_, console_, report, job_, std::move(verdict_).value(), all);
}

int deliver_failed_start(const Job& job, ReportFile& report, const std::exception& error) {
  Cause cause{CauseKind::not_started, status_of(error), explain(error)};
  if (cause.status == timeout_status) cause.kind = CauseKind::timeout;
  if (cause.status > signal_status_base) cause.kind = CauseKind::interrupted;
  io::Loop loop;
  output::Console console(loop, [] {});
  console.limit_patience(cause);
  return deliver_verdict(loop, console, report, job, {cause}, {});
}

}  // namespace upmi::launch
