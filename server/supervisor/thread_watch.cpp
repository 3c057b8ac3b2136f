#include "server/supervisor/thread_watch.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "libupmi/base/text.hpp"
#include "server/bind/threads.hpp"
#include "server/mpi/variables.hpp"
#include "server/process/affinity.hpp"
#include "server/process/proc.hpp"
#include "server/process/threads.hpp"

namespace upmi::supervisor {
namespace {

// Long enough to pass over a burst, such as a thread pool that spins when it starts.
constexpr std::chrono::seconds measuring_time{2};
constexpr std::chrono::seconds longest_pause{60};
// Runnable threads for each CPU.
constexpr double crowded_above = 1.25;
// On a busy host, even a thread that only wakes now and then waits long for a CPU. So a thread
// counts only if it has had this part of the CPU time that the busiest has had.
constexpr double least_work = 0.1;
// Even the busiest thread may be idle, or starved by other jobs. So a thread must also work this
// long, on average, between two sleeps.
constexpr std::chrono::microseconds least_work_per_sleep{50};

// One cheap read, which spares a healthy job the measurement. The fourth field is "RUNNABLE/ALL".
bool host_may_be_crowded() {
  const std::string load = read_proc("loadavg");
  std::vector<std::string_view> fields = split(load, ' ');
  const int runnable =
      fields.size() < 4 ? 0 : parse_number<int>(take_until(fields[3], '/')).value_or(0);
  // This thread is one of them, so 0 means that a sandbox hides the number.
  return runnable == 0 || runnable - 1 > usable_cpus();
}

process::Environment environment_of_ranks(const Job& job) {
  process::Environment environment = process::own_environment();
  for (const Program& program : job.spec.programs)
    process::assign(environment, program.environment);
  return environment;
}

}  // namespace

ThreadWatch::ThreadWatch(io::Loop& loop, const Job& job, const engine::Roster& roster,
                         std::function<void(Remark)> on_crowding)
    : job_(job),
      roster_(roster),
      on_crowding_(std::move(on_crowding)),
      timer_(loop, [this] { check(); }),
      measuring_(loop, [this] { finish_measuring(); }),
      worker_(loop) {
  if (job.spec.rules.notice_after && job.placement.count_on(roster.host) > 0) check_later();
}

void ThreadWatch::check_later() {
  timer_.start(pause_);
  pause_ = std::min<Duration>(pause_ * 2, longest_pause);
}

void ThreadWatch::check() try {
  // A user who starts more ranks than there are CPUs knows that they queue.
  if (mpi::is_oversubscribed(job_, roster_.host, 0) || !process::proc_shows_own_processes()) return;
  std::vector<int> unbound;
  for (const engine::Process& rank : roster_.processes) {
    const bool is_bound = rank.binding && !rank.binding->cpus.empty();
    // A broker watches its own ranks.
    const bool is_broker = std::ranges::any_of(rank.sessions, &engine::Session::of_broker);
    if (rank.running() && !is_bound && !is_broker) unbound.push_back(rank.pid);
  }
  // OpenMP binds the threads of each unbound rank to the same first CPUs, and leaves the rest idle.
  const bool may_pile_up = unbound.size() > 1 && bind::openmp_binds(environment_of_ranks(job_));
  if (unbound.empty() || !(may_pile_up || host_may_be_crowded())) return check_later();
  measured_ranks_ = unbound;
  worker_.run([unbound] { return read_clocks(unbound); },
              [this](std::future<Clocks> clocks) {
                first_reading_ = clocks.get();
                measuring_.start(measuring_time);
              });
} catch (const std::runtime_error&) {
  check_later();  // The ranks have all the threads or descriptors that the limits allow.
}

void ThreadWatch::finish_measuring() {
  worker_.run([before = std::move(first_reading_),
               ranks = measured_ranks_] { return measure(before, ranks); },
              [this](std::future<Usage> usage) { judge(usage.get()); });
}

ThreadWatch::Clocks ThreadWatch::read_clocks(const std::vector<int>& ranks) {
  Clocks clocks;
  for (const int rank : ranks) {
    for (const int pid : process::family_of(rank)) {
      for (const int tid : numbered_entries(concat(pid, "/task"))) {
        try {
          clocks[tid] = {pid, io::monotonic_now(), process::ThreadTimes::of({pid, tid}),
                         process::ThreadStatus::of({pid, tid}).sleeps};
        } catch (const SystemError&) {
          continue;  // The thread has ended.
        }
      }
    }
  }
  return clocks;
}

ThreadWatch::Usage ThreadWatch::measure(const Clocks& before, const std::vector<int>& ranks) {
  struct Thread {
    int pid;
    int tid;
    double running;
    double waiting;
  };
  std::vector<Thread> threads;
  double busiest = 0;
  for (const auto& [tid, now] : read_clocks(ranks)) {
    const auto then = before.find(tid);
    if (then == before.end()) continue;
    const Duration work = now.times.running - then->second.times.running;
    const auto sleeps = static_cast<double>(now.sleeps - then->second.sleeps);
    if (work < least_work_per_sleep * sleeps) continue;
    const std::chrono::duration<double> elapsed = now.read_at - then->second.read_at;
    threads.push_back({now.pid, tid, work / elapsed,
                       (now.times.runnable - then->second.times.runnable) / elapsed});
    busiest = std::max(busiest, threads.back().running);
  }
  Usage usage;
  std::set<int> processes;
  std::set<int> allowed;
  for (const Thread& thread : threads) {
    if (thread.running <= busiest * least_work) continue;
    processes.insert(thread.pid);
    for (const int cpu : process::allowed_cpus(thread.tid)) allowed.insert(cpu);
    ++usage.threads;
    usage.running += thread.running;
    usage.running_or_waiting += std::min(thread.running + thread.waiting, 1.0);
  }
  usage.processes = static_cast<int>(processes.size());
  usage.allowed_cpus = static_cast<int>(allowed.size());
  return usage;
}

void ThreadWatch::judge(const Usage& usage) {
  const bool is_piled_up = usage.allowed_cpus > 0 && usage.allowed_cpus < usable_cpus() &&
                           usage.processes > 1 && bind::openmp_binds(environment_of_ranks(job_));
  const int cpus = is_piled_up ? usage.allowed_cpus : usable_cpus();
  // Ranks may have widened their CPU masks. Fewer threads are no cure for too many processes.
  const bool crowded =
      usage.running_or_waiting > crowded_above * std::max<double>(cpus, usage.running);
  if (!crowded || usage.processes > usable_cpus()) return check_later();
  const std::string advice =
      is_piled_up ? "OpenMP binds every rank's threads to the same CPUs, so add --bind-to auto"
                  : cure(usage.processes);
  // Bound ranks get their notice under the same topic, so that a job has only one.
  on_crowding_(
      {"threads", concat("on ", printable(roster_.host_name), ": the ranks run ", usage.threads,
                         " busy threads on ", cpus, cpus == 1 ? " CPU" : " CPUs",
                         ", which can make them many times slower; ", advice)});
}

std::string ThreadWatch::cure(int busy_processes) const {
  const int ranks = mpi::ranks_on_this_machine(job_, roster_.host);
  const int threads_each = std::max(usable_cpus() / std::max(ranks, busy_processes), 1);
  const std::string settings = bind::settings_for_threads(threads_each, environment_of_ranks(job_));
  if (!settings.empty()) return "set " + settings;
  return concat("tell the program to use ", threads_each,
                threads_each == 1 ? " thread" : " threads",
                " in each rank, since OMP_NUM_THREADS has not limited them");
}

}  // namespace upmi::supervisor
