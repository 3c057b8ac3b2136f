#include "server/process/threads.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/process/proc.hpp"

namespace upmi::process {
namespace {

constexpr long waiting_calls[] = {
#ifdef SYS_poll
    SYS_poll,      SYS_select,          SYS_epoll_wait,      SYS_pause,
#endif
    SYS_ppoll,     SYS_pselect6,        SYS_epoll_pwait,     SYS_futex,
    SYS_nanosleep, SYS_clock_nanosleep, SYS_restart_syscall, SYS_sched_yield,
    SYS_wait4,     SYS_waitid,          SYS_rt_sigsuspend,
};

// The progress threads of MPI libraries have a time limit too, of half an hour or more. -1, which
// is no limit, becomes the largest number.
bool is_long_timeout(std::uint64_t milliseconds) {
  return static_cast<std::uint32_t>(milliseconds) > 60'000;
}

bool polls_for_long([[maybe_unused]] const ThreadId& thread, const Halt& halt) {
#ifdef SYS_poll
  // A poll that has been stopped goes on under another number, with the same arguments.
  const bool goes_on_polling = halt.call == SYS_restart_syscall &&
                               contains_any(read_proc(thread.folder() + "/wchan"), {"poll"});
  if (halt.call == SYS_poll || goes_on_polling) return is_long_timeout(halt.arguments[2]);
#endif
  return halt.call == SYS_ppoll && halt.arguments[2] == 0;  // A pointer to the time limit.
}

}  // namespace

std::string ThreadId::folder() const { return concat(pid, "/task/", tid); }

bool ThreadId::exists() const { return syscall(SYS_tgkill, pid, tid, 0) == 0 || errno == EPERM; }

bool ThreadId::has_begun_to_exit() const {
  constexpr std::int64_t pf_exiting = 0x4;
  return (Stat(folder()).number(StatField::flags) & pf_exiting) != 0 || !exists();
}

ThreadStatus ThreadStatus::of(const ThreadId& thread) {
  const std::string status = read_proc(thread.folder() + "/status");
  constexpr std::string_view state_label = "\nState:\t";
  const std::size_t state = status.find(state_label);
  if (state == std::string::npos) return {};
  const auto number = [&](std::string_view label, int base = 10) {
    return number_after(status, label, base).value_or(0);
  };
  return {status[state + state_label.size()],
          static_cast<int>(number("TracerPid:")),
          number("voluntary_ctxt_switches:"),
          number("nonvoluntary_ctxt_switches:"),
          number("SigBlk:", 16),
          number("SigIgn:", 16),
          number("SigCgt:", 16)};
}

ThreadTimes ThreadTimes::of(const ThreadId& thread) {
  const std::string text = read_file(concat("/proc/", thread.folder(), "/schedstat"));
  std::string_view rest = text;
  const auto next = [&] {
    return Duration{parse_number<std::int64_t>(take_until(rest, ' ')).value_or(0) / 1000};
  };
  const Duration running = next();
  return {running, next()};
}

// The file holds the call, its arguments unless there is none, and then the two registers.
std::optional<Halt> Halt::of(const ThreadId& thread) try {
  const std::string text = read_file(concat("/proc/", thread.folder(), "/syscall"));
  const std::vector<std::string_view> words = split(trim(text), ' ');
  if (words.size() < 3) return std::nullopt;
  const auto number = [&](std::size_t index) {
    return std::strtoull(std::string(words[index]).c_str(), nullptr, 0);
  };
  Halt halt{.call = parse_number<long>(words[0]).value_or(no_call),
            .stack_pointer = number(words.size() - 2),
            .program_counter = number(words.size() - 1)};
  for (std::size_t i = 0; i < std::min(halt.arguments.size(), words.size() - 3); ++i) {
    halt.arguments[i] = number(1 + i);
  }
  return halt;
} catch (const SystemError& error) {
  if (error.number == EPERM || error.number == EACCES) throw;
  return std::nullopt;
}

bool Halt::is_a_wait() const { return std::ranges::count(waiting_calls, call) > 0; }

bool Halt::is_epoll() const {
#ifdef SYS_epoll_wait
  if (call == SYS_epoll_wait) return true;
#endif
  return call == SYS_epoll_pwait;
}

bool Halt::awaits_child() const {
  return call == SYS_wait4 || call == SYS_waitid || call == SYS_rt_sigsuspend;
}

Halt main_halt(int pid) try {
  return Halt::of({pid, pid}).value_or(Halt{});
} catch (const SystemError&) {
  return {};
}

Idleness idleness_of(const ThreadId& thread, const Halt& halt) {
  if (halt.is_epoll() && is_long_timeout(halt.arguments[3])) return Idleness::awaits_events;
  if (polls_for_long(thread, halt)) return Idleness::awaits_outsider;
  // The arguments are the address, the operation, the expected value and the time limit.
  if (halt.call != SYS_futex || halt.arguments[3] != 0) return Idleness::busy;
  const bool is_private = (halt.arguments[1] & FUTEX_PRIVATE_FLAG) != 0;
  // pthread_join() waits on a shared futex that holds the other thread's id.
  const ThreadId joined{thread.pid, static_cast<int>(halt.arguments[2])};
  return is_private || joined.exists() ? Idleness::awaits_sibling : Idleness::awaits_outsider;
}

bool is_asleep(int pid) {
  const std::vector<int> tids = numbered_entries(concat(pid, "/task"));
  return !tids.empty() && std::ranges::all_of(tids, [&](int tid) {
    return ThreadStatus::of({pid, tid}).state == 'S';
  });
}

std::vector<Idleness> idleness_of_threads(int pid) try {
  std::vector<Idleness> threads;
  for (const int tid : numbered_entries(concat(pid, "/task"))) {
    const std::optional<Halt> halt = Halt::of({pid, tid});
    threads.push_back(halt ? idleness_of({pid, tid}, *halt) : Idleness::busy);
  }
  return threads;
} catch (const SystemError&) {
  return {};
}

}  // namespace upmi::process
