#include "server/look/examiner.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "server/engine/limits.hpp"
#include "server/look/call_timer.hpp"
#include "server/look/places.hpp"
#include "server/look/side_by_side.hpp"
#include "server/process/filters.hpp"
#include "server/process/proc.hpp"

namespace upmi::look {
namespace {

using namespace std::chrono_literals;

// Where so many ranks share each CPU, a look would get too little of it. Those that it stops then
// stay stopped until it is over.
constexpr int crowd_per_cpu = 16;
constexpr int most_samples = 3;
// A rank that does not answer must not keep the job alive.
constexpr auto sampling_before_kill = 1s;
constexpr auto usual_sampling = 2s;
constexpr auto sampling_in_crowd = 4s;
constexpr auto python_limit = 2s;
constexpr auto time_to_attach_debugger = 1min;

bool only_wraps(int pid) try {
  const auto halt = process::Halt::of({pid, pid});
  return process::is_shell(pid) || (halt && halt->awaits_child());
} catch (const SystemError&) {
  return false;
}

// The one that speaks PMI, or else the one that the rank's wrappers are waiting for.
int program_of(const engine::SampleStacks::Subject& rank) {
  if (rank.speaker == rank.pid) return rank.pid;
  if (rank.speaker != 0 && process::descends_from(rank.speaker, getpid())) return rank.speaker;
  int pid = rank.pid;
  while (only_wraps(pid)) {
    const std::vector<int> children = process::listed_children(concat(pid));
    const auto program = std::ranges::find_if_not(children, process::is_common_filter);
    if (program == children.end()) break;
    pid = *program;
  }
  return pid;
}

}  // namespace

// Any read of a process's memory can block for good, with the thread that tried it. That thread
// then keeps the subject, and nobody else touches it.
struct Examiner::Subject {
  void sample(Deadline deadline, const Schedule& schedule) {
    const int pid = program_of(rank);
    if (!sampler || sampler->pid() != pid) {
      timer = {};
      sampler = std::make_unique<Sampler>(pid);
    }
    if (process::descends_from(pid, getpid()))
      return sampler->sample_all(deadline, schedule.held_until, schedule.passive);
    sampler->threads.clear();
    if (kill(pid, 0) == 0) sampler->obstacle = {"/proc does not show it; mount one that does"};
  }

  engine::SampleStacks::Subject rank;
  std::unique_ptr<Sampler> sampler;
  CallTimer timer;
  engine::CallTimes calls;
};

Examiner::Subjects Examiner::for_each(const Subjects& subjects, std::function<void(Subject&)> work,
                                      Deadline deadline) {
  // Each thread keeps only its own subject alive, for as long as it needs it.
  const std::vector<std::weak_ptr<Subject>> lent(subjects.begin(), subjects.end());
  const auto carry_out = [lent, work = std::move(work)](std::size_t index) {
    if (const auto subject = lent[index].lock()) work(*subject);
  };
  const std::vector<bool> finished = side_by_side(subjects.size(), carry_out, deadline);
  Subjects done;
  for (std::size_t i = 0; i < subjects.size(); ++i) {
    if (finished[i]) {
      done.push_back(subjects[i]);
    } else {
      abandoned_[subjects[i]->rank.rank] = subjects[i];
      subjects_.erase(subjects[i]->rank.rank);
    }
  }
  return done;
}

Examiner::Subjects Examiner::choose(const engine::SampleStacks& order) {
  std::erase_if(abandoned_, [](const auto& each) { return each.second.expired(); });
  std::map<RankId, std::shared_ptr<Subject>> chosen;
  Subjects subjects;
  for (const engine::SampleStacks::Subject& rank : order.subjects) {
    if (abandoned_.contains(rank.rank)) continue;
    auto known = subjects_.extract(rank.rank);
    subjects.push_back(known ? std::move(known.mapped()) : std::make_shared<Subject>());
    subjects.back()->rank = rank;
    chosen.emplace(rank.rank, subjects.back());
  }
  if (!order.query.timing) chosen.merge(subjects_);
  subjects_ = std::move(chosen);
  return subjects;
}

void Examiner::let_go() {
  for (const auto& subject : std::exchange(held_, {})) {
    if (subjects_.contains(subject->rank.rank)) subject->sampler->let_go();
  }
}

engine::StackReport Examiner::look(const engine::SampleStacks& order) {
  const engine::StackQuery& look = order.query;
  const Deadline began = now();
  helper_.check_on_it();
  const Deadline deadline = began + engine::limits::sampling;
  const bool is_crowded = std::ssize(order.subjects) > crowd_per_cpu * usable_cpus();
  const auto sampling = is_crowded         ? sampling_in_crowd
                        : look.for_verdict ? sampling_before_kill
                                           : usual_sampling;
  std::string trouble;
  const Subjects seen = take_stacks(
      choose(order), {began + sampling, deadline, is_crowded ? deadline : Deadline{}, look.passive},
      trouble);
  if (is_crowded) held_ = seen;

  engine::SampleStacks missed = order;
  std::erase_if(missed.subjects, [&](const auto& each) { return subjects_.contains(each.rank); });
  engine::StackReport report = missed.unanswered(host_);
  if (look.timing) {
    report.calls.add(time_calls(seen, look, deadline));
    if (const auto why = seen.empty() ? std::nullopt : Helper::why_missing()) {
      report.calls.obstacle = {concat("on ", host_, ", ", *why), true};
    }
  } else {
    report.where.add(list_places(seen, look.view, deadline));
    if (!trouble.empty())
      report.where.note({"stacks", concat("no stacks on ", host_, ": ", trouble)});
  }
  // Whoever asks for pids is about to attach a debugger, which our breakpoints may keep out.
  if (look.view.one_by_one) {
    debuggers_welcome_until_ = now() + time_to_attach_debugger;
    for (const auto& subject : seen) subject->sampler->detach();
  }
  return report;
}

Examiner::Subjects Examiner::take_stacks(Subjects subjects, const Schedule& schedule,
                                         std::string& trouble) {
  const Deadline sampled_by = schedule.sampled_by;
  const Deadline deadline = schedule.unwound_by;
  // A sampler gives up on single threads a little earlier.
  const Deadline threads_by = sampled_by - 100ms;
  subjects = for_each(
      subjects, [=](Subject& each) { each.sample(threads_by, schedule); }, sampled_by);
  try {
    if (const auto why = Helper::why_missing()) throw std::runtime_error(*why);
    unwind(subjects, deadline);
    for (int samples = 1; samples < most_samples && now() < threads_by; ++samples) {
      Subjects again = subjects;
      std::erase_if(again,
                    [](const auto& each) { return !each->sampler->is_worth_sampling_again(); });
      const Subjects done = for_each(
          again, [threads_by](Subject& each) { each.sampler->sample_again(threads_by); },
          sampled_by);
      std::erase_if(subjects,
                    [&](const auto& each) { return !subjects_.contains(each->rank.rank); });
      unwind(done, deadline);
    }
  } catch (const std::runtime_error& error) {
    if (!subjects.empty()) trouble = error.what();
  }
  return subjects;
}

void Examiner::unwind(const Subjects& subjects, Deadline deadline) {
  std::vector<std::vector<Thread*>> asked;
  for (const auto& subject : subjects) {
    Unwind request{subject->sampler->pid()};
    std::vector<Thread*> threads;
    for (Thread& thread : subject->sampler->threads) {
      if (!thread.capture || thread.stack.complete) continue;
      threads.push_back(&thread);
      request.threads.push_back(*thread.capture);
    }
    if (threads.empty()) continue;
    // The helper may not open this under Yama, but it may read it.
    const Descriptor memory(
        open(concat("/proc/", request.pid, "/mem").c_str(), O_RDONLY | O_CLOEXEC));
    helper_.tell(std::move(request), deadline, memory.get());
    asked.push_back(std::move(threads));
  }
  if (asked.empty()) return;
  CollectStacks::Answer stacks = helper_.ask(CollectStacks{}, deadline);
  stacks.resize(asked.size());
  for (std::size_t i = 0; i < asked.size(); ++i) {
    stacks[i].resize(asked[i].size());
    for (std::size_t k = 0; k < asked[i].size(); ++k) {
      Thread& thread = *asked[i][k];
      thread.stack = std::move(stacks[i][k]);
      if (thread.stack.complete) thread.capture.reset();
    }
  }
}

engine::CallTimes Examiner::time_calls(const Subjects& subjects, const engine::StackQuery& look,
                                       Deadline deadline) {
  const CallTimer::Occasion common{
      .timing = look.timing.value(),
      .host = host_,
      .may_stay_attached = !look.passive && now() >= debuggers_welcome_until_,
      .deadline = deadline - 100ms,
      .passive = look.passive};
  const auto update = [common](Subject& subject) {
    CallTimer::Occasion occasion = common;
    occasion.rank = subject.rank.rank;
    occasion.in_barrier = !subject.rank.wait.empty();
    subject.calls = subject.timer.update(*subject.sampler, occasion);
  };
  for_each(subjects, update, deadline);
  engine::CallTimes all;
  for (const auto& subject : subjects) {
    if (!subjects_.contains(subject->rank.rank)) {
      all.add({.at_work = subject->rank.rank});
      continue;
    }
    if (auto& obstacle = subject->calls.obstacle) {
      obstacle->text = concat(name_of(subject->rank.rank), ": ", obstacle->text);
    }
    all.add(std::move(subject->calls));
  }
  return all;
}

Whereabouts Examiner::list_places(const Subjects& subjects, const View& view, Deadline deadline) {
  std::map<int, PythonStacks> python = ask_python(subjects, deadline);
  Whereabouts where;
  for (const auto& subject : subjects) {
    const Sampler& sampler = *subject->sampler;
    const PythonStacks& own_python = python[sampler.pid()];
    const Place rank{.activity = sampler.obstacle ? Activity::running : Activity::exited,
                     .pid = view.one_by_one ? sampler.pid() : 0,
                     .host = host_,
                     .ranks = Members(subject->rank.rank)};
    if (sampler.threads.empty()) where.add(rank);
    for (Place& place : places_of(rank, sampler.threads, own_python, view, subject->rank.wait)) {
      where.add(std::move(place));
    }
    if (!own_python.why_none.empty()) where.note({"python", own_python.why_none});
    if (const auto& obstacle = sampler.obstacle) {
      where.note(
          {obstacle->is_chosen ? "debugger" : "tracing",
           concat("only /proc tells of ", name_of(subject->rank.rank), ": ", obstacle->text)});
    }
  }
  return where;
}

std::map<int, PythonStacks> Examiner::ask_python(const Subjects& subjects, Deadline deadline) {
  AskPython question{.limit = std::chrono::duration_cast<Duration>(
                         std::min<Deadline::duration>(deadline - now() - 500ms, python_limit))};
  question.limit = std::max(question.limit, Duration{});
  for (const auto& subject : subjects) {
    if (runs_python(subject->sampler->threads)) question.pids.push_back(subject->sampler->pid());
  }
  std::map<int, PythonStacks> by_pid;
  if (question.pids.empty()) return by_pid;
  try {
    AskPython::Answer answer = helper_.ask(question, deadline);
    answer.resize(question.pids.size());
    for (std::size_t i = 0; i < answer.size(); ++i) by_pid[question.pids[i]] = std::move(answer[i]);
  } catch (const std::runtime_error& error) {
    by_pid[question.pids.front()].why_none = concat("no Python frames: ", error.what());
  }
  return by_pid;
}

Whereabouts Examiner::locate(Whereabouts where, Deadline asked_at) try {
  if (Helper::why_missing()) return where;
  helper_.check_on_it();
  FindLines question;
  for (const Place& place : where.places) {
    question.frames.insert(question.frames.end(), place.frames.begin(), place.frames.end());
  }
  const std::size_t count = question.frames.size();
  FindLines::Answer found =
      helper_.ask(std::move(question), asked_at + engine::limits::finding_lines);
  found.resize(count);
  auto next = found.begin();
  for (Place& place : where.places) {
    const auto end = next + std::ssize(place.frames);
    for (place.frames.clear(); next != end; ++next) {
      place.frames.insert(place.frames.end(), next->begin(), next->end());
    }
  }
  return where;
} catch (const std::runtime_error& error) {
  where.note({"lines", concat("no lines from ", host_, ": ", error.what())});
  return where;
}

std::string Examiner::name_of(const RankId& rank) const {
  return concat(describe(rank), " on ", host_);
}

}  // namespace upmi::look
