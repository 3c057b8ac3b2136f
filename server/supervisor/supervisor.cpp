#include "server/supervisor/supervisor.hpp"

#include <csignal>

#include "libupmi/base/errors.hpp"
#include "libupmi/base/text.hpp"
#include "server/engine/limits.hpp"
#include "server/io/signals.hpp"
#include "server/look/tracer.hpp"
#include "server/process/children.hpp"
#include "server/process/proc.hpp"
#include "server/supervisor/background_jobs.hpp"
#include "server/supervisor/limits.hpp"

namespace upmi::supervisor {
namespace {

using engine::Engine;

// A wait that lasts this long is explained.
constexpr std::chrono::milliseconds noticeable{500};
constexpr std::chrono::seconds background_notice_after{2};
constexpr std::chrono::milliseconds straggler_interval{100};
constexpr std::size_t most_notices_held = std::size_t{4} << 20;

// A server that never preempts its ranks answers more of them for each switch. Children inherit
// the policy, so it is on only while none is being started.
void set_batch_scheduling(bool on) {
  static const bool ours_to_change = sched_getscheduler(0) == SCHED_OTHER;
  const sched_param none{};
  if (ours_to_change) sched_setscheduler(0, on ? SCHED_BATCH : SCHED_OTHER, &none);
}

}  // namespace

Supervisor::Supervisor(io::Loop& loop, const Job& job, Setup setup, output::Sink& sink, Hooks hooks)
    : loop_(loop),
      setup_(std::move(setup)),
      sink_(sink),
      hooks_(std::move(hooks)),
      epoch_(io::monotonic_now()),
      gives_notices_(job.spec.rules.notice_after.has_value()),
      engine_(job, {setup_.tree, setup_.host, setup_.host_name, &platform_, true}),
      sockets_(loop, engine_,
               [this] { tell([this](Engine&) { sockets_.serve([this] { act(); }); }); }),
      out_(make_relay(loop, job, output::Stream::out)),
      err_(make_relay(loop, job, output::Stream::err)),
      queue_({loop, job, engine_, platform_, sockets_, pattern_facts(job),
              [this](auto batch) { ranks_.add(batch); },
              [this] { tell([this](Engine&) { queue_.gate()->serve(); }); },
              std::bind_front(&Supervisor::print, this),
              [this](std::string_view text) { carry_out(engine::Notice{std::string(text)}); }}),
      ranks_(loop, engine_, {sockets_, queue_, out_, err_}, job.spec.rules),
      aftermath_(loop, {setup_.host_name, setup_.inputs, sink, out_, err_,
                        [this](const Remark& remark) {
                          tell([&](Engine& engine) { engine.remark(remark); });
                        },
                        std::bind_front(&Supervisor::is_own_helper, this)}),
      thread_watch_(loop, job, engine_.roster(),
                    [this](const Remark& remark) {
                      if (engine_.ending().is_running())
                        tell([&](Engine& engine) { engine.remark(remark); });
                    }),
      starting_(loop, [this] { tell([this](Engine&) { start_some(); }); }),
      deadline_(loop, [this] { tell([this](Engine&) { armed_for_ = engine::never; }); }),
      unkillable_(loop, [this] { tell([this](Engine&) { check_unkillable(); }); }),
      dumpers_(loop, [this] { tell([this](Engine&) { carry_out(engine::Kill{}); }); }),
      retry_start_(loop, [this] { go_on_starting(); }),
      stragglers_(loop, [this] { reap(); }) {
  for (Remark& remark : setup_.workplace.remarks) engine_.remark(std::move(remark));
  starting_.start();
}

output::PatternFacts Supervisor::pattern_facts(const Job& job) const {
  // Broker 0 of a launch has no ranks, and is not counted.
  const int first_host = job.placement.rounds.front().first_host;
  return {job.placement.size, setup_.host_name, setup_.host - first_host, epoch_};
}

output::OutputRelay Supervisor::make_relay(io::Loop& loop, const Job& job, output::Stream stream) {
  const OutputOptions& options = job.spec.output;
  const bool terminal =
      (stream == output::Stream::out ? job.out_terminal : job.err_terminal).has_value();
  return {loop,
          sink_,
          stream,
          {options.label, pattern_facts(job), options.files_are_copies, terminal},
          [this] {
            if (awaited_background_) stragglers_.start({});
          },
          [this](const SystemError& error) {
            const std::string text = concat("on ", printable(setup_.host_name), ": ", error.what());
            sink_.say(text + "; the rest of that output goes to upmi's own");
          }};
}

void Supervisor::act() {
  if (acting_) return;
  acting_ = true;
  while (auto action = engine_.next()) {
    std::visit([this](auto& each) { carry_out(each); }, *action);
  }
  acting_ = false;
  if (!engine_.ending().is_running()) starting_.stop();
  // A timer that is early does no harm, so a stream of barriers need not move it.
  const engine::Time due = engine_.deadline().value_or(engine::never);
  if (due < armed_for_) {
    armed_for_ = due;
    deadline_.start(epoch_ + due - io::monotonic_now());
  }
}

void Supervisor::queue_namespace(int nspace) try {
  // A spawn can reach a host that has yet to take its first turn.
  if (nspace != 0 && !prepared_) queue_namespace(0);
  set_batch_scheduling(false);
  if (!std::exchange(prepared_, true) && !setup_.workplace.directory.empty()) {
    process::enter_directory(setup_.workplace.directory);
  }
  queue_.add(nspace, std::move(setup_.inputs));
  if (engine_.roster().namespaces.at(nspace).local_size == 0) engine_.launched(nspace);
  go_on_starting();
} catch (const std::exception& error) {
  give_up(nspace, error);
}

void Supervisor::start_some() {
  if (!engine_.ending().is_running()) return;
  if (!prepared_) return queue_namespace(0);
  const std::optional<int> nspace = queue_.next();
  if (!nspace) {
    starting_.stop();
    return set_batch_scheduling(true);
  }
  try {
    if (const auto file = queue_.start_some()) await_file(*file);
    if (queue_.next() != nspace) engine_.launched(*nspace);
  } catch (const std::exception& error) {
    give_up(*nspace, error);
  }
}

void Supervisor::give_up(int nspace, const std::exception& error) {
  queue_.remove(nspace);
  std::string why = explain(error);
  if (setup_.tree.hosts > 1) why = concat("on ", printable(setup_.host_name), ": ", why);
  if (nspace != 0) return engine_.launched(nspace, why);
  engine_.report(engine::Fact::start_failed,
                 {CauseKind::not_started, status_of(error), why, setup_.host_name});
}

void Supervisor::go_on_starting() {
  if (!suspended_ && engine_.ending().is_running()) starting_.start();
}

void Supervisor::await_file(const std::string& path) {
  starting_.stop();
  retry_start_.start(std::chrono::milliseconds{20});
  if (!awaiting_file_since_) awaiting_file_since_ = io::monotonic_now();
  if (io::monotonic_now() - *awaiting_file_since_ < noticeable) return;
  engine_.remark({"output file", concat("waiting for a reader of ", quote(path), " on ",
                                        printable(setup_.host_name))});
}

void Supervisor::signalled(int signal, SignalRoute route) {
  tell([&](Engine& engine) { engine.signalled(signal, route); });
}

void Supervisor::report(engine::Fact fact, const Cause& cause) {
  tell([&](Engine& engine) { engine.report(fact, cause); });
}

void Supervisor::reap() {
  tell([this](Engine&) { collect_exits(); });
}

bool Supervisor::serve_ranks() {
  const bool more = sockets_.serve([] {});
  return (queue_.gate() != nullptr && queue_.gate()->serve()) || more;
}

void Supervisor::collect_exits() {
  // What the ranks did before they exited tells who failed first.
  serve_ranks();
  process::reap_children(
      [this](int pid, const Exit& exit) {
        if (ranks_.exited(pid, exit) || (queue_.gate() && queue_.gate()->exited(pid, exit))) return;
        if (hooks_.other_child_exited) hooks_.other_child_exited(pid, exit);
      },
      look::Tracer::notice_stop);
  check_stragglers();
}

// Stragglers need not be our children, so no SIGCHLD may tell of their end.
void Supervisor::check_stragglers() {
  const bool any_lingers = ranks_.check_lingering();
  if (awaited_background_) {
    const bool remains = awaited_background_ == engine::Respite::after_success
                             ? has_background_job(io::monotonic_now() - awaiting_background_since_)
                             : ranks_.any_stray_is_ending();
    if (!remains) engine_.ending().idle(std::exchange(awaited_background_, std::nullopt).value());
  }
  if (any_lingers || awaited_background_) stragglers_.start(straggler_interval);
}

bool Supervisor::has_background_job(Duration waited) {
  auto pipes = out_.open_pipes();
  pipes.merge(err_.open_pipes());
  const auto job = find_background_job(pipes, std::bind_front(&Supervisor::is_own_helper, this));
  if (job && waited >= background_notice_after && gives_notices_) {
    engine_.remark(
        {"background job",
         concat("waiting for process ", job->pid, " (", printable(process::command_name(job->pid)),
                ") on ", printable(setup_.host_name), ", which holds the output of ",
                describe(job->rank),
                " open; to not wait, start it with setsid, or give --exit-timeout")});
  }
  // One search can miss a job that is just forking, or moving its descriptors.
  const bool missed_before = std::exchange(missed_background_job_, !job);
  return job || (!pipes.empty() && !missed_before);
}

bool Supervisor::is_own_helper(int pid) {
  return (sampler_ && sampler_->helper_pid() == pid) ||
         (queue_.gate() != nullptr && queue_.gate()->has_started(pid));
}

void Supervisor::carry_out(const engine::AwaitBackground& order) {
  awaited_background_ = order.respite;
  awaiting_background_since_ = io::monotonic_now();
  check_stragglers();
}

void Supervisor::output_has_room() {
  out_.resume();
  err_.resume();
  aftermath_.look_at_output();
}

void Supervisor::carry_out(const engine::ReleasePmix& release) {
  if (queue_.gate() != nullptr) queue_.gate()->release(release.release);
}

void Supervisor::carry_out(const engine::FetchData& fetch) {
  if (queue_.gate() != nullptr) return queue_.gate()->fetch(fetch.request);
  engine_.pmix().fetched(fetch.request.answer(engine::Outcome::not_found));
}

void Supervisor::carry_out(const engine::Disown& disown) {
  queue_.remove(disown.nspace);
  ranks_.disown(disown.nspace);
}

void Supervisor::carry_out(const engine::Forget& forget) { queue_.forget(forget.nspace); }

void Supervisor::carry_out(const engine::SignalRanks& signal) {
  if (is_terminating(signal.signal)) segments_.note_those_in_use();
  // A host without ranks may have other children: its logins.
  if (queue_.any_here()) ranks_.signal(signal);
  if (is_terminating(signal.signal)) stragglers_.start(straggler_interval);
  if (!is_job_control(signal.signal)) return;
  suspended_ = signal.signal == SIGTSTP;
  starting_.stop();
  go_on_starting();
}

void Supervisor::carry_out(const engine::Inspect& /*inspect*/) {
  segments_.note_those_in_use();
  // Enough for every socket to have its turn, even while ranks go on sending.
  for (std::size_t turns = ranks_.running() / 128 + 1; turns > 0; --turns) {
    if (!serve_ranks()) break;
  }
  collect_exits();
  ranks_.find_dying();
  engine_.ending().inspected();
}

void Supervisor::carry_out(const engine::Terminate& terminate) {
  ranks_.terminate(terminate);
  stragglers_.start(straggler_interval);
}

void Supervisor::carry_out(const engine::Kill& kill) {
  sockets_.stop();
  segments_.note_those_in_use();
  if (!killing_since_) killing_since_ = io::monotonic_now();
  if (engine_.ending().is_hurried() || io::monotonic_now() - *killing_since_ >= limits::core_dump)
    ranks_.stop_sparing();
  ranks_.kill(kill.spared);
  // A rank that is spared, because its wrapper has closed PMI_FD, can say so once it is refused.
  const auto is_outside = [&](engine::ProcessId id) { return !engine_.process(id).init_at; };
  if (std::ranges::any_of(kill.spared, is_outside)) sockets_.close_connector();
  check_dumpers();
}

void Supervisor::carry_out(const engine::Hurry& /*hurry*/) {
  ranks_.stop_sparing();
  aftermath_.hurry();
  hooks_.hurried();
}

void Supervisor::check_dumpers() {
  const Duration waited = io::monotonic_now() - killing_since_.value_or(Duration{});
  const std::vector<RankId> dumping = ranks_.still_dumping();
  running_when_checked_ = ranks_.running();
  unkillable_.start(limits::kill);
  if (dumping.empty()) return;
  if (waited >= noticeable) {
    engine_.remark(
        {"core file", concat(describe(dumping.front()), " on ", printable(setup_.host_name),
                             " is dumping core; waiting up to ", format_duration(limits::core_dump),
                             " for it, or until a second Ctrl-C")});
  }
  dumpers_.start(engine::limits::exit_grace);
}

void Supervisor::check_unkillable() {
  collect_exits();
  if (ranks_.running() == running_when_checked_) ranks_.abandon();
  running_when_checked_ = ranks_.running();
  if (ranks_.running() > 0) unkillable_.start(limits::kill);
}

void Supervisor::carry_out(const engine::CleanUp& clean_up) {
  unkillable_.stop();
  dumpers_.stop();
  if (engine_.ending().is_hurried()) aftermath_.hurry();
  if (awaited_background_ == engine::Respite::after_success) awaited_background_.reset();
  if (queue_.gate() != nullptr) queue_.gate()->stop();
  // A host without ranks may have other children: its ssh logins.
  if (!clean_up.kill_strays || !queue_.any_here()) return cleaned_up({});
  aftermath_.kill_strays(ranks_.kill_record(), [this](const std::vector<std::string>& remarks) {
    segments_.remove();
    tell([&](Engine&) { cleaned_up(remarks); });
  });
}

void Supervisor::cleaned_up(std::vector<std::string> remarks) {
  engine_.ending().cleaned_up(std::move(remarks));
  hooks_.ranks_gone();
  aftermath_.drain_output();
}

look::StackSampler* Supervisor::looker() try {
  if (sampler_) return &*sampler_;
  const auto looked = [this](engine::StackReport report) {
    tell([&](Engine& engine) { engine.stacks().sampled(std::move(report)); });
  };
  const auto located = [this](std::uint32_t serial, Whereabouts where) {
    tell([&](Engine& engine) { engine.stacks().lines_found(serial, std::move(where)); });
  };
  return &sampler_.emplace(loop_, setup_.host_name, look::StackSampler::Hooks{looked, located});
} catch (const std::runtime_error&) {
  return nullptr;
}

// Most hosts of most jobs never have a rank to look at.
void Supervisor::carry_out(engine::SampleStacks& order) {
  if (order.subjects.empty() && !sampler_) return engine_.stacks().sampled({order.query.serial});
  if (look::StackSampler* own = looker()) return own->carry_out(std::move(order));
  engine_.stacks().sampled(order.unanswered(setup_.host_name));
}

void Supervisor::carry_out(engine::FindLines& order) {
  if (look::StackSampler* own = looker()) return own->carry_out(std::move(order));
  engine_.stacks().lines_found(order.serial, std::move(order.where));
}

// A trace or a log cannot wait for a reader that has stalled, and must not pile up either.
bool Supervisor::has_room_for(std::string_view words) {
  const bool stalled = sink_.full(output::Stream::err) || sink_.full(output::Stream::out);
  notices_held_ = stalled ? notices_held_ + words.size() : 0;
  return notices_held_ < most_notices_held;
}

void Supervisor::carry_out(const engine::Notice& notice) {
  if (has_room_for(notice.text)) sink_.say(notice.text);
}

void Supervisor::print(const RankId& rank, output::Stream stream, std::string_view text) {
  if (has_room_for(text)) (stream == output::Stream::out ? out_ : err_).print(rank, text);
}

}  // namespace upmi::supervisor
