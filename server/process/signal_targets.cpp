#include "server/process/signal_targets.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <map>

#include "libupmi/base/text.hpp"
#include "server/process/filters.hpp"
#include "server/process/proc.hpp"
#include "server/process/threads.hpp"

namespace upmi::process {
namespace {

class SignalWalk {
 public:
  SignalWalk(std::span<const int> roots, int signal, int program)
      : signal_(signal), program_(program) {
    for (const int root : roots) add_member({{.pid = root}});
    constexpr std::size_t most_members = 4096;  // A rank may fork without end.
    for (std::size_t i = 0; i < std::min(members_.size(), most_members); ++i) add_children(i);
  }

  std::vector<SignalTarget> targets() const {
    // For each pipe that a member writes to, whether a writer will outlive the signal.
    std::map<ino_t, bool> outputs;
    for (const Member& member : members_.size() > 1 ? members_ : std::span<const Member>()) {
      for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) {
        const auto pipe = pipe_behind(member.target.pid, fd);
        if (pipe) outputs[*pipe] |= member.target.handles_signal;
      }
    }
    const bool has_foreground_program = std::ranges::any_of(members_, [](const Member& each) {
      return each.target.handles_signal && !each.target.is_shell && !each.in_background;
    });
    std::vector<SignalTarget> targets;
    for (const Member& member : members_) {
      targets.push_back(member.target);
      targets.back().is_opening_pipe = awaits_checkpoint(member);
      targets.back().is_skipped |=
          targets.back().is_opening_pipe || is_filter(member.target, outputs);
      targets.back().is_helper =
          has_foreground_program && member.in_background && member.target.pid != program_;
    }
    return targets;
  }

 private:
  struct Member {
    SignalTarget target;
    // The nearest shell above that traps the signal. A shell runs a trap only once its foreground
    // command has ended, so it is the guardian of its background jobs alone.
    int trapping_shell = 0;
    bool in_background = false;
  };

  void add_member(Member member) {
    SignalTarget& target = member.target;
    const ThreadStatus status = ThreadStatus::of({target.pid, target.pid});
    target.is_shell = is_shell(target.pid);
    target.has_exit_trap = target.is_shell && has_exit_trap(status);
    target.is_reading = target.has_exit_trap && main_halt(target.pid).call == SYS_read;
    target.is_skipped = command_name(target.pid) == "timeout";
    target.handles_signal = target.is_shell ? has_trap(target, status)
                                            : !target.is_skipped && handles(target.pid, status);
    // A script starts its background jobs with SIGINT and SIGQUIT ignored. SIGQUIT is the better
    // mark, since many programs set SIGINT themselves. But shells reset SIGQUIT, and the runtimes
    // of Fortran and Java catch it to print a backtrace.
    const bool has_reset_quit = target.is_shell || status.catches(SIGQUIT);
    member.in_background = status.ignores(has_reset_quit ? SIGINT : SIGQUIT);
    target.is_worth_awaiting = !member.in_background || !status.ignores(signal_);
    if (member.in_background && target.guardian == 0 && guards(member.trapping_shell, target))
      target.guardian = member.trapping_shell;
    if (target.handles_signal && !target.is_shell) handling_programs_.push_back(target.pid);
    members_.push_back(member);
  }

  static bool guards(int shell, const SignalTarget& background_job) {
    if (shell == 0) return false;
    const ThreadStatus status = ThreadStatus::of({shell, shell});
    // Its foreground commands then look like background jobs too.
    if (status.ignores(SIGINT)) return false;
    // With a trap on EXIT it may have no other, so a job that can save its work must not wait.
    return !has_exit_trap(status) || !background_job.handles_signal;
  }

  // For that trap, bash catches every fatal signal, even one that no script traps.
  static bool has_exit_trap(const ThreadStatus& shell) { return shell.catches(SIGVTALRM); }

  void add_children(std::size_t index) {
    const SignalTarget parent = members_[index].target;
    const int trapping_shell = members_[index].trapping_shell;
    const bool traps = parent.is_shell && (parent.handles_signal || parent.has_exit_trap);
    const bool is_guardian = parent.handles_signal && !parent.is_shell;
    // What makes a process a background job shows in its children too, unless it only ignores
    // those signals while it waits for them, as time(1) does.
    const int inherited = parent.guardian == trapping_shell ? 0 : parent.guardian;
    for (const int child : listed_children(concat(parent.pid))) {
      add_member({{.pid = child, .guardian = is_guardian ? parent.pid : inherited},
                  traps ? parent.pid : trapping_shell});
    }
  }

  // Shells catch SIGINT only to die of it later. A trap on EXIT hides whether there are others.
  bool has_trap(const SignalTarget& shell, const ThreadStatus& status) const {
    return status.catches(signal_) && signal_ != SIGINT && !shell.has_exit_trap;
  }

  // A signal is blocked for signalfd() or sigwait(), and unblocked again during sigwait().
  bool handles(int pid, const ThreadStatus& status) const {
    return !status.ignores(signal_) && (status.catches(signal_) || status.blocks(signal_) ||
                                        main_halt(pid).call == SYS_rt_sigtimedwait);
  }

  // Whether this is a background job such as `gzip <fifo &`, whose named pipe a program may open
  // later to write its checkpoint.
  bool awaits_checkpoint(const Member& member) const {
    const SignalTarget& reader = member.target;
    return member.in_background && !reader.handles_signal && reader.pid != program_ &&
           !handling_programs_.empty() && is_opening_named_pipe(reader.pid);
  }

  bool is_filter(const SignalTarget& reader, const std::map<ino_t, bool>& outputs) const {
    if (members_.size() == 1 || reader.pid == program_) return false;
    const auto pipe = pipe_behind(reader.pid, STDIN_FILENO);
    if (!pipe) return false;
    // A program may also save its work through a pipe of its own, as with >(gzip >file).
    const auto output = outputs.find(*pipe);
    const auto feeds_reader = [&](int writer) {
      return writer != reader.pid && feeds_input_of(writer, reader.pid);
    };
    if (output == outputs.end() && std::ranges::none_of(handling_programs_, feeds_reader))
      return false;
    const bool takes_programs_output = output != outputs.end() && output->second;
    // sort and the compressors have a handler, but only to remove their files.
    if (reader.handles_signal) return is_common_filter(reader.pid);
    const Halt halt = main_halt(reader.pid);
    const bool awaits_input = halt.call == SYS_read && halt.arguments[0] == STDIN_FILENO;
    return awaits_input || takes_programs_output || is_common_filter(reader.pid);
  }

  int signal_;
  int program_;
  std::vector<Member> members_;
  std::vector<int> handling_programs_;  // The members that handle the signal and are no shells.
};

}  // namespace

std::vector<SignalTarget> find_signal_targets(std::span<const int> roots, int signal, int program) {
  return SignalWalk(roots, signal, program).targets();
}

}  // namespace upmi::process
