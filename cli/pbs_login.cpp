#include "cli/pbs_login.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <deque>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "cli/host_sources.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/allocation.hpp"
#include "server/io/pipe.hpp"
#include "server/job/errors.hpp"
#include "server/job/verdict.hpp"
#include "server/net/ports.hpp"
#include "server/process/cloner.hpp"
#include "server/process/command.hpp"
#include "server/process/environment.hpp"

namespace upmi::cli {
namespace {

// What the task runs, with this host, the port and the login's line as its arguments. It needs no
// upmi, so that a missing upmi is reported as it is over ssh. PBS gives each task of a job the
// job's cookie, and itself takes that cookie as the proof that a connection belongs to the job.
constexpr const char* call_back_script =
    R"(exec <>"/dev/tcp/$1/$2" >&0 2>&0 && printf %s "$PBS_JOBCOOKIE" && exec /bin/sh -c "$3")";

// pbs_tmrsh knows a host only as PBS_NODEFILE spells it.
std::vector<std::string> tmrsh_command(Arguments arguments, int port) {
  const Allocation allocation = find_allocation();
  const HostIndex nodes(allocation.nodes.hosts());
  const std::string_view name = arguments[arguments.size() - 2];
  const Host* target = nodes.find(name);
  const Host* own = nodes.this_node();
  std::vector<std::string> argv(arguments.begin(), arguments.end() - 2);
  argv.insert(argv.end(), {target != nullptr ? target->name : std::string(name), "/bin/bash", "-c",
                           call_back_script, "upmi", own != nullptr ? own->name : host_name(),
                           concat(port), std::string(arguments.back())});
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

// Returns the first connection that begins with `cookie`, or none if pbs_tmrsh ends first. A
// stranger that connects and stays silent delays nothing.
Descriptor await_call_back(const Descriptor& listener, const Tmrsh& tmrsh,
                           std::string_view cookie) {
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
    bool has_news = false;
    for (std::size_t i = 0; i < callers.size(); ++i) {
      if (watched[2 + i].revents == 0) continue;
      has_news = true;
      auto& [socket, said] = callers[i];
      const bool is_open = read_more(socket.get(), said, cookie.size() - said.size());
      if (said == cookie) return std::move(socket);
      if (!is_open || said.size() == cookie.size()) socket.reset();
    }
    std::erase_if(callers, [](const Caller& caller) { return !caller.socket; });
    if (watched[0].revents != 0) {
      if (callers.size() == most_callers) callers.pop_front();
      Descriptor socket(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
      if (socket) callers.push_back({std::move(socket), ""});
    } else if (std::string ignored; !has_news && !read_more(tmrsh.output(), ignored)) {
      // This comes last, since a task that has failed at once has still said why.
      return {};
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
  const auto cookie = environment_variable("PBS_JOBCOOKIE");
  if (!cookie) {
    throw UsageError(
        "pbs_tmrsh works only inside a PBS job, and PBS_JOBCOOKIE is not set; run upmi from the "
        "job's script");
  }
  // Any port will do: PBS's own tasks send their output to such a port of this host.
  net::BoundPort port = net::reserve_port({});
  check(listen(port.socket.get(), SOMAXCONN), "listen for the task of pbs_tmrsh");
  const Tmrsh tmrsh(tmrsh_command(arguments, port.number));
  std::signal(SIGPIPE, SIG_IGN);

  Descriptor connection = await_call_back(port.socket, tmrsh, *cookie);
  port.socket.reset();
  if (!connection) {
    throw std::runtime_error(
        concat("pbs_tmrsh ended with status ", tmrsh.wait_for_status(),
               " before its task had connected back; see the job's standard error for the task's "
               "messages"));
  }
  relay_streams(std::move(connection));
  return tmrsh.wait_for_status();
}

}  // namespace upmi::cli
