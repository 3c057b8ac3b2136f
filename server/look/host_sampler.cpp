#include "server/look/host_sampler.hpp"

#include <unistd.h>

#include <algorithm>

#include "libupmi/base/text.hpp"
#include "server/engine/limits.hpp"
#include "server/look/call_timer.hpp"
#include "server/look/parallel.hpp"
#include "server/look/places.hpp"
#include "server/look/probes.hpp"
#include "server/look/surroundings.hpp"
#include "server/process/filters.hpp"
#include "server/process/proc.hpp"

namespace upmi::look {
namespace {

using namespace std::chrono_literals;

// Where more ranks than this share each CPU, sampling would get too little CPU time. The ranks that
// it stops then stay stopped until the query is answered.
constexpr int crowd_per_cpu = 16;
// How often a thread is captured for one query, if its stack stays incomplete.
constexpr int most_captures = 3;
// How long capturing may take. A rank that does not answer must not keep an ending job alive.
constexpr auto capturing_before_kill = 1s;
constexpr auto capturing_for_py_spy = 1s;
constexpr auto usual_capturing = 2s;
constexpr auto capturing_in_crowd = 4s;
// Work on a rank gives up this long before the rank would be abandoned.
constexpr auto abandoning_margin = 100ms;
constexpr auto time_to_attach_debugger = 1min;

bool is_wrapper(int pid) {
  return process::is_shell(pid) || process::main_halt(pid).awaits_child();
}

// The rank's process that speaks PMI, or else the process that its wrappers are waiting for.
int program_of(const engine::SampleStacks::Subject& rank) {
  if (rank.speaker == rank.pid) return rank.pid;
  if (rank.speaker != 0 && process::descends_from(rank.speaker, getpid())) return rank.speaker;
  int pid = rank.pid;
  while (is_wrapper(pid)) {
    const std::vector<int> children = process::listed_children(concat(pid));
    const auto program = std::ranges::find_if(children, [](int child) {
      return !process::is_common_filter(child) && !process::has_ended(child);
    });
    if (program == children.end()) break;
    pid = *program;
  }
  return pid;
}

// For a rank that speaks no PMI. Any other program is left alone. A deadlock of PyTorch's leaves
// the main thread asleep, so the watch that nobody asked for does not read the stacks of a rank
// that computes: the symbols of libtorch are costly.
bool may_wait_in_torch(int pid, bool passive) {
  if (passive && process::ThreadStatus::of({pid, pid}).state != 'S') return false;
  return process::mapped_file(pid, "libtorch_python").has_value();
}

}  // namespace

// What is kept of a rank from one query to the next.
struct HostSampler::Rank {
  void capture(const ProcessSampler::Options& options) {
    const int pid = program_of(subject);
    const bool is_left_alone = only_for_torch && !may_wait_in_torch(pid, options.passive);
    if (pid != sampler.sample().pid || is_left_alone) {
      timer = {};
      sampler = ProcessSampler(pid);
    }
    if (!is_left_alone) sampler.capture_all(options);
  }
  void hold_python(const ProcessSampler::Options& options) { sampler.hold_python_threads(options); }

  engine::SampleStacks::Subject subject;
  bool only_for_torch = false;  // This query times calls, and the rank can have none of MPI's.
  ProcessSampler sampler{0};
  CallTimer timer;
  engine::CallTimes calls;  // The timer's latest answer.
};

engine::StackReport HostSampler::carry_out(const engine::SampleStacks& order,
                                           Instant asked_at) try {
  const Instant began = now();
  // The order has queued for so long that the engine has given up on it.
  if (began > asked_at + engine::limits::sampling) return order.unanswered(host_);

  const engine::StackQuery& query = order.query;
  const Instant deadline = began + engine::limits::sampling;
  const bool is_crowded = std::ssize(order.subjects) > crowd_per_cpu * usable_cpus();
  const auto capturing = is_crowded          ? capturing_in_crowd
                         : query.for_verdict ? capturing_before_kill
                                             : usual_capturing;
  Ranks ranks = select_ranks(order);
  std::string why_no_stacks;
  try {
    take_stacks(ranks,
                {.deadline = began + capturing - abandoning_margin,
                 .keep_stopped_until = is_crowded && !query.passive ? deadline : Instant{},
                 .passive = query.passive},
                deadline, &Rank::capture);
    const auto has_python = [](const auto& rank) {
      return runs_python(rank->sampler.sample().threads);
    };
    if (!query.timing && !query.passive && now() + capturing_for_py_spy < deadline &&
        std::ranges::any_of(ranks, has_python)) {
      take_stacks(ranks, {now() + capturing_for_py_spy, deadline}, deadline, &Rank::hold_python);
    }
  } catch (const std::runtime_error& error) {
    if (!ranks.empty()) why_no_stacks = error.what();
  }

  engine::StackReport answered{query.serial};
  if (query.timing) {
    answered.calls = time_calls(ranks, query, deadline);
    if (query.timing->checks_hosts) answered.calls.obstacle = lasting_obstacle();
  } else {
    answered.where = list_places(ranks, query, deadline);
    if (!why_no_stacks.empty())
      answered.where.note({"stacks", concat("no stacks on ", host_, ": ", why_no_stacks)});
  }
  // Whoever asks for pids is about to attach a debugger, which cannot trace a thread that we trace.
  if (query.view.one_by_one) {
    leave_untraced_until_ = now() + time_to_attach_debugger;
    for (const auto& rank : ranks) rank->sampler.detach();
  }

  engine::SampleStacks missed = order;
  std::erase_if(missed.subjects, [&](const auto& each) { return ranks_.contains(each.rank); });
  engine::StackReport report = missed.unanswered(host_);
  report.add(std::move(answered));
  return report;
} catch (const std::exception&) {
  // A rank's thread may still be at work, so nothing that is known of the ranks can be used again.
  ranks_.clear();
  unwinder_.stop();
  return order.unanswered(host_);
}

engine::FindLines HostSampler::carry_out(engine::FindLines order, Instant asked_at) {
  try {
    if (!unwinder_.why_missing())
      unwinder_.find_lines(order.where.places, asked_at + engine::limits::finding_lines);
  } catch (const std::exception& error) {
    unwinder_.stop();
    order.where.note({"lines", concat("no lines from ", host_, ": ", error.what())});
  }
  return order;
}

void HostSampler::resume_ranks() {
  for (const auto& [id, rank] : ranks_) rank->sampler.resume();
}

HostSampler::Ranks HostSampler::select_ranks(const engine::SampleStacks& order) {
  std::erase_if(abandoned_, [](const auto& each) { return each.second.expired(); });
  std::map<RankId, std::shared_ptr<Rank>> selected;
  Ranks ranks;
  for (const engine::SampleStacks::Subject& subject : order.subjects) {
    if (abandoned_.contains(subject.rank)) continue;
    auto known = ranks_.extract(subject.rank);
    ranks.push_back(known ? std::move(known.mapped()) : std::make_shared<Rank>());
    ranks.back()->subject = subject;
    ranks.back()->only_for_torch = order.query.timing && !subject.speaks_pmi;
    selected.emplace(subject.rank, ranks.back());
  }
  // A query that times calls drops all other ranks, and so removes their breakpoints.
  if (!order.query.timing) selected.merge(ranks_);
  ranks_ = std::move(selected);
  return ranks;
}

// Throws std::runtime_error if the captures cannot be unwound.
void HostSampler::take_stacks(Ranks& ranks, const ProcessSampler::Options& options,
                              Instant deadline,
                              void (Rank::*first_capture)(const ProcessSampler::Options&)) {
  const auto capture_and_unwind = [&](Ranks some, std::function<void(Rank&)> capture) {
    for_each(some, std::move(capture), options.deadline + abandoning_margin);
    std::erase_if(ranks, [&](const auto& each) { return !ranks_.contains(each->subject.rank); });
    std::vector<ProcessSample*> samples;
    samples.reserve(some.size());
    for (const auto& rank : some) samples.push_back(&rank->sampler.sample());
    unwinder_.unwind(samples, deadline);
  };
  capture_and_unwind(ranks, [=](Rank& rank) { (rank.*first_capture)(options); });
  for (int captures = 1; captures < most_captures && now() < options.deadline; ++captures) {
    Ranks again = ranks;
    std::erase_if(again,
                  [](const auto& each) { return !each->sampler.is_worth_capturing_again(); });
    capture_and_unwind(std::move(again), [](Rank& rank) { rank.sampler.capture_again(); });
  }
}

engine::CallTimes HostSampler::time_calls(Ranks& ranks, const engine::StackQuery& query,
                                          Instant deadline) {
  const bool may_trace = !query.passive && now() >= leave_untraced_until_;
  const auto update = [query, host = host_, may_trace, deadline](Rank& rank) {
    KernelProbes probes(rank.sampler, may_trace, deadline - abandoning_margin);
    rank.calls = rank.timer.update(rank.sampler.sample(), probes,
                                   {.time = now(),
                                    .timing = query.timing.value(),
                                    .rank = rank.subject.rank,
                                    .host = host,
                                    .in_barrier = !rank.subject.wait.empty(),
                                    .passive = query.passive,
                                    .speaks_pmi = rank.subject.speaks_pmi});
  };
  for_each(ranks, update, deadline);
  engine::CallTimes all;
  for (const auto& rank : ranks) {
    if (auto& obstacle = rank->calls.obstacle)
      obstacle->text = concat(name_of(*rank), ": ", obstacle->text);
    all.add(std::move(rank->calls));
  }
  const bool needs_stacks = std::ranges::any_of(
      ranks, [](const auto& rank) { return !rank->sampler.sample().threads.empty(); });
  if (const auto why = unwinder_.why_missing(); why && needs_stacks)
    all.obstacle = {concat("on ", host_, ", ", *why), true};
  return all;
}

std::optional<engine::CallTimes::Obstacle> HostSampler::lasting_obstacle() const {
  std::optional<std::string> why = unwinder_.why_missing();
  if (!why) why = why_tracing_is_forbidden();
  if (!why) return std::nullopt;
  return {{concat("on ", host_, ", ", *why)}};
}

Whereabouts HostSampler::list_places(const Ranks& ranks, const engine::StackQuery& query,
                                     Instant deadline) {
  const View& view = query.view;
  std::vector<int> python_pids;
  for (const auto& rank : ranks) {
    if (runs_python(rank->sampler.sample().threads))
      python_pids.push_back(rank->sampler.sample().pid);
  }
  std::map<int, PythonStacks> python_by_pid = unwinder_.python_stacks(python_pids, deadline);

  Whereabouts where;
  for (const auto& rank : ranks) {
    const ProcessSample& sample = rank->sampler.sample();
    PythonStacks& python = python_by_pid[sample.pid];
    // py-spy has read later than the capture. A passive query can keep no thread from moving on.
    std::erase_if(python.by_thread, [&](const auto& each) {
      const bool has_moved = !query.passive && !rank->sampler.has_stood_still(each.first);
      if (has_moved && each.first == sample.pid)
        python.why_none = concat("no Python frames of ", name_of(*rank),
                                 ", which moved on while py-spy read it; ask again");
      return has_moved;
    });
    const Place blank{.activity = sample.obstacle ? Activity::running : Activity::exited,
                      .pid = view.one_by_one ? sample.pid : 0,
                      .host = host_,
                      .ranks = Members(rank->subject.rank)};
    if (sample.threads.empty()) where.add(blank);
    for (Place& place : places_of(blank, sample.threads, python, view, rank->subject.wait)) {
      where.add(std::move(place));
    }
    if (!python.why_none.empty()) where.note({"python", python.why_none});
    if (const auto& obstacle = sample.obstacle) {
      where.note({obstacle->is_chosen ? "debugger" : "tracing",
                  concat("only /proc tells of ", name_of(*rank), ": ", obstacle->text)});
    }
  }
  return where;
}

void HostSampler::for_each(Ranks& ranks, std::function<void(Rank&)> work, Instant deadline) {
  // A thread that is stuck keeps only its own rank alive.
  const std::vector<std::weak_ptr<Rank>> lent(ranks.begin(), ranks.end());
  const auto work_on = [lent, work = std::move(work)](std::size_t index) {
    if (const auto rank = lent[index].lock()) work(*rank);
  };
  const std::vector<bool> finished = run_in_parallel(ranks.size(), work_on, deadline);
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    if (finished[i]) continue;
    const std::shared_ptr<Rank> rank = std::exchange(ranks[i], nullptr);
    ranks_.erase(rank->subject.rank);
    abandoned_[rank->subject.rank] = rank;
  }
  std::erase(ranks, nullptr);
}

std::string HostSampler::name_of(const Rank& rank) const {
  return concat(describe(rank.subject.rank), " on ", host_);
}

}  // namespace upmi::look
