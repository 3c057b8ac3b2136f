#include "server/supervisor/supervisor.hpp"

#include <sys/stat.h>

#include <csignal>

namespace upmi::supervisor {
namespace {

using engine::Engine;

std::set<ino_t> inodes_of(const RankInputs& inputs) {
  std::set<ino_t> inodes;
  for (const auto& [rank, descriptor] : inputs) {
    struct stat input {};
    if (fstat(descriptor.get(), &input) == 0) inodes.insert(input.st_ino);
  }
  return inodes;
}

}  // namespace

Supervisor::Supervisor(io::Loop& loop, const Job& job, Setup setup, output::Sink& sink, Hooks hooks)
    : loop_(loop),
      setup_(std::move(setup)),
      hooks_(std::move(hooks)),
      epoch_(io::monotonic_now() - job.elapsed),
      job_inputs_(inodes_of(setup_.inputs)),
      engine_(job, {setup_.tree, setup_.host, setup_.host_name, &platform_, true}),
      sockets_(
          loop, engine_,
          {.on_ready = [this] { tell([this](Engine&) { sockets_.serve([this] { act(); }); }); },
           .before_connect = [this] { starter_.catch_up(); }}),
      output_(loop, job, pattern_facts(job), sink, [this] { teardown_.output_closed(); }),
      starter_({.loop = loop,
                .job = job,
                .engine = engine_,
                .platform = platform_,
                .sockets = sockets_,
                .output = output_,
                .directory = setup_.workplace.directory,
                .facts = pattern_facts(job),
                .inputs = std::move(setup_.inputs),
                .names_host = setup_.tree.hosts > 1,
                .tell = [this](const auto& news) { tell([&](Engine&) { news(); }); },
                .on_started = [this](RankStart& start) { ranks_.add(start); },
                .on_batch_over = [this] { teardown_.poll(); }}),
      ranks_({.loop = loop,
              .rules = job.spec.rules,
              .has_report = !job.spec.report_path.empty(),
              .traces_crashes = job.spec.trace_crashes,
              .engine = engine_,
              .starter = starter_,
              .sockets = sockets_,
              .output = output_,
              .on_examined = [this] { reap(); },
              .other_child_exited = hooks_.other_child_exited}),
      teardown_({.loop = loop,
                 .rules = job.spec.rules,
                 .engine = engine_,
                 .starter = starter_,
                 .ranks = ranks_,
                 .sockets = sockets_,
                 .output = output_,
                 .job_inputs = job_inputs_,
                 .is_own_helper = [this](int pid) { return is_own_helper(pid); },
                 .on_timer = [this] { reap(); },
                 .on_ranks_gone = hooks_.ranks_gone}),
      thread_watch_(loop, job, engine_.roster(),
                    [this](const Remark& remark) {
                      if (engine_.ending().is_running())
                        tell([&](Engine& engine) { engine.remark(remark); });
                    }),
      first_turn_(loop,
                  [this] {
                    first_turn_.stop();
                    tell([this](Engine&) {
                      if (!is_start_held_) starter_.add(0);
                    });
                  }),
      deadline_(loop, [this] { tell([this](Engine&) { armed_for_ = engine::never; }); }) {
  for (Remark& remark : setup_.workplace.remarks) engine_.remark(std::move(remark));
  first_turn_.start();
}

output::PatternFacts Supervisor::pattern_facts(const Job& job) const {
  // Broker 0 of a launch has no ranks, and is not counted.
  const int first_host = job.placement.rounds.front().first_host;
  return {job.placement.size, setup_.host_name, setup_.host - first_host, epoch_};
}

void Supervisor::act() {
  if (acting_) return;
  acting_ = true;
  while (auto action = engine_.next()) {
    // No process may be half started while an action signals or kills the ranks.
    if (!engine_.ending().is_running()) starter_.catch_up();
    std::visit([this](auto& each) { carry_out(each); }, *action);
  }
  acting_ = false;
  // A timer that is early does no harm, so a stream of barriers need not move it.
  const engine::Time due = engine_.deadline().value_or(engine::never);
  if (due < armed_for_) {
    armed_for_ = due;
    deadline_.start(epoch_ + due - io::monotonic_now());
  }
}

void Supervisor::signalled(int signal, SignalRoute route) {
  tell([&](Engine& engine) { engine.signalled(signal, route); });
}

void Supervisor::report(engine::Fact fact, const Cause& cause) {
  tell([&](Engine& engine) { engine.report(fact, cause); });
}

void Supervisor::reap() {
  tell([this](Engine&) {
    ranks_.reap();
    teardown_.poll();
  });
}

void Supervisor::hurry_files() {
  output_.hurry();
  if (setup_.tree.hosts > 1) hooks_.to_children({engine::Order{engine::HostEvent::hurry}});
}

bool Supervisor::is_own_helper(int pid) {
  return (sampler_ && sampler_->unwinder_pid() == pid) ||
         ranks_.postmortem().unwinder_pid() == pid ||
         (starter_.gate() != nullptr && starter_.gate()->has_started(pid));
}

void Supervisor::carry_out(engine::ReleasePmix& release) {
  if (starter_.gate() != nullptr) starter_.gate()->release(release.release);
}

void Supervisor::carry_out(engine::FetchData& fetch) {
  if (starter_.gate() != nullptr) return starter_.gate()->fetch(fetch.request);
  engine_.pmix().fetched(fetch.request.answer(engine::Outcome::not_found));
}

void Supervisor::carry_out(engine::Disown& disown) {
  starter_.cancel(disown.nspace);
  ranks_.disown(disown.nspace);
}

void Supervisor::carry_out(engine::Forget& forget) {
  starter_.forget(forget.nspace);
  output_.forget(forget.nspace);
}

void Supervisor::carry_out(engine::SignalRanks& signal) {
  teardown_.carry_out(signal);
  if (is_job_control(signal.signal)) starter_.set_suspended(signal.signal == SIGTSTP);
}

void Supervisor::carry_out(engine::Hurry& /*hurry*/) {
  output_.hurry();
  hooks_.hurried();
}

void Supervisor::carry_out(engine::CheckOutput& /*check*/) {
  output_.check([this](bool any_printed) {
    tell([&](Engine& engine) { engine.output_checked(any_printed); });
  });
}

look::StackSampler* Supervisor::sampler() try {
  if (sampler_) return &*sampler_;
  const auto sampled = [this](engine::StackReport report) {
    tell([&](Engine& engine) { engine.stacks().sampled(std::move(report)); });
  };
  const auto lines_found = [this](std::uint32_t serial, Whereabouts where) {
    tell([&](Engine& engine) { engine.stacks().lines_found(serial, std::move(where)); });
  };
  return &sampler_.emplace(loop_, setup_.host_name,
                           look::StackSampler::Hooks{sampled, lines_found});
} catch (const std::runtime_error&) {
  return nullptr;
}

// Most hosts of most jobs never have a rank to sample.
void Supervisor::carry_out(engine::SampleStacks& order) {
  const bool checks_host = order.query.timing && order.query.timing->checks_hosts;
  if (order.subjects.empty() && !checks_host && !sampler_)
    return engine_.stacks().sampled({order.query.serial});
  if (look::StackSampler* own = sampler()) return own->carry_out(std::move(order));
  engine_.stacks().sampled(order.unanswered(setup_.host_name));
}

void Supervisor::carry_out(engine::FindLines& order) {
  if (look::StackSampler* own = sampler()) return own->carry_out(std::move(order));
  engine_.stacks().lines_found(order.serial, std::move(order.where));
}

}  // namespace upmi::supervisor
