#include "plugins/simple/keeper.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <vector>

#include "libupmi/base/processes.hpp"
#include "libupmi/base/sockets.hpp"
#include "libupmi/base/waiting.hpp"
#include "plugins/common/rank_claim.hpp"

namespace upmi::plugins::simple {
namespace {

// The keeper is a shell, because a static libupmi has no helper program to run, and a fork would
// keep a copy of the rank's memory. The braces run in the background, so that it is no child.
//
//   $1            the finalize to send, or nothing
//   descriptor 1  the launcher's socket
//   descriptor 3  the control socket: a line dismisses the keeper, and its end is the rank's end
//   descriptor 4  MPI's unread requests; six characters before "cmd=" are a PMI-2 header
//
// The keeper reads the reply to a finalize, since Hydra fails if it cannot write that reply.
constexpr const char* keeper_script = R"(
trap '' HUP INT QUIT TERM USR1 USR2 ALRM XCPU PIPE
cd /
{
  read -r dismissal <&3 && exit
  if [ -n "$1" ]; then
    printf %s "$1"
    read -r reply <&1
  else
    read -r request <&4
    case $request in cmd=abort* | ??????cmd=abort*) printf '%s\n' "$request" ;; esac
  fi
} &)";
constexpr int first_unused_fd = 5;

// The descriptors of the new process.
class SpawnFiles {
 public:
  SpawnFiles() { require(posix_spawn_file_actions_init(&actions_)); }
  SpawnFiles(const SpawnFiles&) = delete;
  SpawnFiles& operator=(const SpawnFiles&) = delete;
  ~SpawnFiles() { posix_spawn_file_actions_destroy(&actions_); }

  void give(int fd, int number) {
    // The copy is out of the way of every number that is given.
    copies_.emplace_back(check(fcntl(fd, F_DUPFD_CLOEXEC, first_unused_fd), "copy a socket"));
    require(posix_spawn_file_actions_adddup2(&actions_, copies_.back().get(), number));
  }

  // A pipe or a listening socket of the application must close when the application closes it.
  void withhold_the_rest() {
    for (const int fd : {STDIN_FILENO, STDERR_FILENO}) {
      require(posix_spawn_file_actions_addopen(&actions_, fd, "/dev/null", O_RDWR, 0));
    }
    for (const int fd : numbered_entries("self/fd")) {
      // This fails for a number above the limit, such as valgrind's own.
      if (fd >= first_unused_fd) posix_spawn_file_actions_addclose(&actions_, fd);
    }
  }

  const posix_spawn_file_actions_t* get() const { return &actions_; }

 private:
  static void require(int error) {
    if (error != 0) throw SystemError("prepare to start /bin/sh", error);
  }

  posix_spawn_file_actions_t actions_{};
  std::vector<Descriptor> copies_;
};

// The keeper would be the child of such a process, and wait(2) would wait for it forever.
bool adopts_orphans() {
  int is_subreaper = 0;
  prctl(PR_GET_CHILD_SUBREAPER, &is_subreaper);
  return is_subreaper != 0 || getpid() == 1;
}

// A PID namespace that the launcher is outside of ends with the rank, and kills all its processes.
bool has_own_pid_namespace(int launcher) {
  return is_pair_from_another_process(launcher) && maker_of(launcher) == 0;
}

}  // namespace

Keeper::Keeper(int launcher, int requests, const std::string& finalize) {
  if (adopts_orphans() || has_own_pid_namespace(launcher)) {
    throw Failure(UPMI_ESYSTEM, "no keeper can outlive this process");
  }
  auto [ours, theirs] = socket_pair();
  SpawnFiles files;
  files.give(launcher, STDOUT_FILENO);
  files.give(theirs.get(), 3);
  files.give(requests, 4);
  files.withhold_the_rest();
  // BusyBox is a shell only under the name sh.
  const char* const arguments[] = {"sh", "-c", keeper_script, "upmi-keeper", finalize.c_str(), {}};
  char* const no_variables[] = {nullptr};
  pid_t shell = 0;
  const int error = posix_spawn(&shell, "/bin/sh", files.get(), nullptr,
                                const_cast<char* const*>(arguments), no_variables);
  if (error != 0) throw SystemError("start /bin/sh", error);
  while (waitpid(shell, nullptr, 0) < 0 && errno == EINTR) {
  }
  identity_ = socket_identity(ours.get());
  control_ = hold_in_this_process(std::move(ours));
}

Keeper::~Keeper() {
  if (socket_identity(control_) != identity_) return;
  const Descriptor control(control_);
  if (send(control_, "\n", 1, MSG_NOSIGNAL) < 0) return;
  guarded(nullptr, [&] { is_ready(control_, POLLIN, deadline_after(std::chrono::seconds(1))); });
}

}  // namespace upmi::plugins::simple
