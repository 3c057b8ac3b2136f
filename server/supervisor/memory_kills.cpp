#include "server/supervisor/memory_kills.hpp"

#include <algorithm>
#include <csignal>

#include "libupmi/base/text.hpp"
#include "server/process/children.hpp"
#include "server/process/proc.hpp"

namespace upmi::supervisor {
namespace {

constexpr std::chrono::seconds count_interval{10};
// Long enough for a large Python program to exit after it has lost a worker.
constexpr std::chrono::seconds kill_is_recent_for{30};

constexpr const char* counter_of_host = "/proc/vmstat";
constexpr std::string_view memory_advice =
    "; give the job more memory, or put fewer ranks on a host";

std::optional<std::uint64_t> read_kills(const std::string& counter) try {
  return process::number_after(read_file(counter), "oom_kill ");
} catch (const SystemError&) {
  return std::nullopt;
}

// Each line is "ID:CONTROLLERS:PATH". Version 2 names no controllers. A container may have only its
// own group mounted, as the top one.
std::string find_counter_of_kills() {
  const std::string groups = read_proc("self/cgroup");
  for (std::string_view line : split(groups, '\n')) {
    take_until(line, ':');
    const std::string_view controllers = take_until(line, ':');
    if (!controllers.empty() && controllers != "memory") continue;
    for (const std::string_view group : {line, std::string_view()}) {
      std::string path = concat("/sys/fs/cgroup/", controllers, group,
                                controllers.empty() ? "/memory.events" : "/memory.oom_control");
      if (read_kills(path)) return path;
    }
  }
  return counter_of_host;
}

// A worker that has ended does not count, since its parent may never reap it.
bool is_still_dying(int pid) {
  return process::has_had_sigkill(pid) && process::is_running_or_unreaped(pid);
}

}  // namespace

MemoryKills::MemoryKills(io::Loop& loop, engine::Engine& engine)
    : engine_(engine),
      counter_(find_counter_of_kills()),
      first_count_(read_kills(counter_).value_or(0)),
      first_count_on_host_(read_kills(counter_of_host).value_or(0)),
      count_(first_count_),
      next_count_(loop, [this] {
        recount();
        next_count_.start(count_interval);
      }) {
  next_count_.start(count_interval);
}

void MemoryKills::recount() {
  const std::uint64_t before = std::exchange(count_, read_kills(counter_).value_or(count_));
  if (count_ == before && dying_.empty()) return;
  recent_until_ = io::monotonic_now() + kill_is_recent_for;
  if (count_ != before) dying_ = process::list_descendants();
  std::erase_if(dying_, [](int pid) { return !is_still_dying(pid); });
}

void MemoryKills::attribute(engine::ProcessId id, int pid) {
  has_attributed_any_ = true;
  engine_.examined(id, {.pid = pid,
                        .out_of_memory = true,
                        .text = concat("the kernel killed it (pid ", pid, ')', memory_advice)});
}

void MemoryKills::examine(engine::ProcessId id, const Exit& exit) {
  const auto [pid, signal] = engine_.process(id).fatal_signal(exit);
  if (signal != SIGKILL) return;
  recount();
  if (is_recent()) return attribute(id, pid);
  if (read_kills(counter_of_host) <= first_count_on_host_) return;
  engine_.examined(id, {.pid = pid,
                        .text = concat("it was pid ", pid,
                                       ", and the kernel has killed some process of that host for "
                                       "memory since the job began; dmesg there tells which")});
}

void MemoryKills::inspect() {
  recount();
  if (!is_recent()) return;
  for (const engine::Process& rank : engine_.roster().processes) {
    if (!rank.started || rank.death) continue;
    if (rank.running() && std::ranges::count(dying_, rank.pid) > 0) {
      attribute(rank.index, rank.pid);
      engine_.ending().found_dying(rank.index);
    } else if (rank.running() && std::ranges::count(dying_, rank.speaker) > 0) {
      attribute(rank.index, rank.speaker);
    } else if (counter_ != counter_of_host) {
      // This shows only if the rank gets the blame.
      engine_.examined(
          rank.index,
          {.out_of_memory = true,
           .text = concat("the victim was probably a process that it had started", memory_advice)});
    }
  }
}

std::optional<std::string> MemoryKills::remark() const {
  if (has_attributed_any_) return std::nullopt;
  const std::uint64_t count = read_kills(counter_).value_or(0);
  if (count <= first_count_) return std::nullopt;
  const std::uint64_t kills = count - first_count_;
  return concat("while the job ran, the kernel on ", printable(engine_.roster().host_name),
                " killed ", kills, kills == 1 ? " process" : " processes",
                counter_ == counter_of_host ? "" : " in the job's cgroup",
                " for memory; dmesg there tells which");
}

}  // namespace upmi::supervisor
