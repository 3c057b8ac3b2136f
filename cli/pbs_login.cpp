#include "cli/pbs_login.hpp"

#include <poll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <deque>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "cli/entry.hpp"
#include "cli/host_sources.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/allocation.hpp"
#include "server/io/pipe.hpp"
#include "server/job/errors.hpp"
#include "server/job/verdict.hpp"
#include "server/net/ports.hpp"
#include "server/process/capture.hpp"
#include "server/process/cloner.hpp"
#include "server/process/command.hpp"
#include "server/process/environment.hpp"

namespace upmi::cli {
namespace {

// The job's cookie lets its holder run commands as the job's owner, so it appears in no command
// line and on no connection. Each end shows that it has the cookie with one half of this hash.
constexpr std::string_view hash_command =
    R"(printf %s "$nonce$PBS_JOBCOOKIE" | command -p sha512sum)";
constexpr std::size_t proof_size = 64;  // Hexadecimal digits, as in call_back_script().

struct Proofs {
  std::string nonce;  // Public. It makes the proofs good for one login only.
  std::string of_task;
  std::string of_listener;
};

Proofs make_proofs() {
  std::uint64_t random = 0;
  check(getrandom(&random, sizeof random, 0), "make a nonce for pbs_tmrsh");
  const std::string nonce = concat(random);
  // The limit is only a last resort: upmi start ends a login at its --connect-timeout.
  const auto hash = process::capture({"/bin/sh", "-c", concat("nonce=", nonce, "; ", hash_command)},
                                     std::chrono::hours{1});
  if (!hash || hash->size() < 2 * proof_size)
    throw std::runtime_error("a login through pbs_tmrsh needs sha512sum; install it on all hosts");
  return {nonce, hash->substr(0, proof_size), hash->substr(proof_size, proof_size)};
}

// What the task runs, with this host, the port, the nonce and the login's line as its arguments.
// $0 names the task's host, since all tasks write their errors to the job's one standard error.
// It needs no upmi, so that a missing upmi is reported as it is over ssh. A task may start after
// this process has ended and another user has taken the port, so the task checks the listener.
std::string call_back_script() {
  return concat(
      R"(set -e; : "${PBS_JOBCOOKIE:?}"; nonce=$3; hash=$()", hash_command, "); ",
      R"(fail() { echo "$0: $*" >&2; exit 1; }; address=/dev/tcp/$1/$2; )",
      // Only a subshell can capture bash's reason, so a second attempt fetches it.
      R"({ exec 3<>"$address"; } 2>/dev/null || { why=$( (: <>"$address") 2>&1) || :; )",
      R"(fail "cannot connect to upmi start at $1:$2 (${why##*: });" )",
      R"("unless that launch has already ended, check the host's name and the firewall"; }; )",
      R"(printf %s "${hash:0:64}" >&3; )",
      R"(read -r -N 64 answer <&3 && [ "$answer" = "${hash:64:64}" ] || )",
      R"(fail "what listens on $1:$2 is not this job's upmi"; )",
      R"(exec /bin/sh -c "$4" <&3 >&3 2>&3 3>&-)");
}

// pbs_tmrsh knows a host only as PBS_NODEFILE spells it.
std::vector<std::string> tmrsh_command(Arguments arguments, int port, const std::string& nonce) {
  const Allocation allocation = find_allocation();
  const HostIndex nodes(allocation.nodes.hosts());
  const std::string_view name = arguments[arguments.size() - 2];
  const Host* target = nodes.find(name);
  const Host* own = nodes.this_node();
  std::vector<std::string> argv(arguments.begin(), arguments.end() - 2);
  argv.insert(argv.end(), {target != nullptr ? target->name : std::string(name), "/bin/bash", "-c",
                           call_back_script(), concat("upmi: the task on ", name),
                           own != nullptr ? own->name : host_name(), concat(port), nonce,
                           std::string(arguments.back())});
  return argv;
}

// Owns pbs_tmrsh, which the kernel kills if this process ends first.
class Tmrsh {
 public:
  explicit Tmrsh(std::vector<std::string> argv) {
    io::Pipe output = io::Pipe::open();
    const auto command =
        process::Command::prepare({.argv = std::move(argv)}, process::own_environment());
    pid_ = process::ProcessCloner().start(
        {.path = command.path.c_str(),
         .argv = process::pointers_to(command.argv).data(),
         .environment = process::pointers_to(command.environment).data(),
         .streams = {-1, output.writer.get(), STDERR_FILENO}});
    output_ = std::move(output.reader);
  }

  // Its standard output, which ends when it does.
  int output() const { return output_.get(); }

  int wait_for_status() const {
    int status = 0;
    check(waitpid(pid_, &status, 0), "wait for pbs_tmrsh");
    return WIFEXITED(status) ? WEXITSTATUS(status) : signal_status_base + WTERMSIG(status);
  }

 private:
  int pid_ = 0;
  Descriptor output_;
};

// Reads once, and appends at most `limit` bytes. Returns false at the end of the input.
bool read_more(int fd, std::string& bytes, std::size_t limit = 16384) {
  std::string block(limit, '\0');
  const ssize_t size = read(fd, block.data(), block.size());
  if (size > 0) bytes.append(block, 0, size);
  return size > 0 || (size < 0 && errno == EINTR);
}

// Returns the first connection that begins with `proof`, or none if pbs_tmrsh ends first. A
// stranger that connects and stays silent delays nothing.
Descriptor await_call_back(const Descriptor& listener, const Tmrsh& tmrsh, std::string_view proof) {
  struct Caller {
    Descriptor socket;
    std::string said;
  };
  constexpr std::size_t most_callers = 64;
  std::deque<Caller> callers;
  while (true) {
    std::vector<pollfd> watched{{listener.get(), POLLIN, 0}, {tmrsh.output(), POLLIN, 0}};
    watched.reserve(2 + callers.size());
    for (const Caller& caller : callers) watched.push_back({caller.socket.get(), POLLIN, 0});
    if (poll(watched.data(), watched.size(), -1) < 0) {
      if (errno == EINTR) continue;
      throw SystemError("wait for the task of pbs_tmrsh");
    }
    if (std::string ignored; watched[1].revents != 0 && !read_more(tmrsh.output(), ignored))
      return {};
    for (std::size_t i = 0; i < callers.size(); ++i) {
      if (watched[2 + i].revents == 0) continue;
      auto& [socket, said] = callers[i];
      const bool is_open = read_more(socket.get(), said, proof.size() - said.size());
      if (said == proof) return std::move(socket);
      if (!is_open || said.size() == proof.size()) socket.reset();
    }
    std::erase_if(callers, [](const Caller& caller) { return !caller.socket; });
    if (watched[0].revents != 0) {
      if (callers.size() == most_callers) callers.pop_front();
      Descriptor socket(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
      if (socket) callers.push_back({std::move(socket), ""});
    }
  }
}

void copy_until_end(int from, int to) {
  std::string bytes;
  while (read_more(from, bytes) && write_all(to, bytes) == 0) bytes.clear();
}

// Returns once the task has closed the connection. The other direction may never end, so its
// thread is abandoned.
void relay_streams(Descriptor connection) {
  const auto socket = std::make_shared<const Descriptor>(std::move(connection));
  std::thread([socket] {
    copy_until_end(STDIN_FILENO, socket->get());
    shutdown(socket->get(), SHUT_WR);
  }).detach();
  copy_until_end(socket->get(), STDOUT_FILENO);
}

}  // namespace

int run_pbs_login(Arguments arguments) {
  if (arguments.size() < 3)
    throw UsageError("pbs-login is for upmi start to use; give that --ssh pbs_tmrsh");
  if (environment_variable("PBS_JOBCOOKIE").value_or("").empty()) {
    throw UsageError(
        "pbs_tmrsh works only inside a PBS job, and PBS_JOBCOOKIE is not set; run upmi from the "
        "job's script");
  }
  const Proofs proofs = make_proofs();
  // Any port will do: PBS's own tasks send their output to such a port of this host.
  net::BoundPort port = net::reserve_port({});
  check(listen(port.socket.get(), SOMAXCONN), "listen for the task of pbs_tmrsh");
  const Tmrsh tmrsh(tmrsh_command(arguments, port.number, proofs.nonce));
  std::signal(SIGPIPE, SIG_IGN);

  Descriptor connection = await_call_back(port.socket, tmrsh, proofs.of_task);
  port.socket.reset();
  if (connection) {
    write_all(connection.get(), proofs.of_listener);
    relay_streams(std::move(connection));
  } else {
    complain("no task connected back; if one started, it says why in the job's standard error");
  }
  return tmrsh.wait_for_status();
}

}  // namespace upmi::cli
