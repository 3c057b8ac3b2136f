#include "server/broker/boot/login.hpp"

#include <algorithm>
#include <csignal>

#include "libupmi/base/errors.hpp"
#include "server/hosts/names.hpp"
#include "server/hosts/shell.hpp"
#include "server/io/pipe.hpp"
#include "server/process/command.hpp"
#include "server/process/descriptor_limit.hpp"
#include "server/process/installation.hpp"

namespace upmi::broker {
namespace {

LoginCommand srun_command(const Cluster& cluster, const std::string& upmi) {
  std::string names;
  for (const Host& host : cluster.hosts) append(names, names.empty() ? "" : ",", host.name);
  const std::size_t count = cluster.hosts.size();
  // One task on each node, which gets all of the job's share of it and hands that to its ranks.
  return {
      {.argv = {"srun", concat("--nodes=", count), concat("--ntasks=", count),
                "--ntasks-per-node=1", "--nodelist=" + names, "--whole", "--overlap",
                "--cpu-bind=none", "--mpi=none", "--input=all", "--export=ALL",
                "--kill-on-bad-exit=0", "--wait=0", "--job-name=upmi", upmi, "broker", "--placed"}},
      "the allocation"};
}

}  // namespace

LoginCommand login_command(const Cluster& cluster, std::size_t host) {
  const std::string upmi =
      cluster.remote_upmi.empty() ? process::upmi_command_path() : cluster.remote_upmi;
  if (cluster.launcher == Launcher::slurm) return srun_command(cluster, upmi);
  const std::string& name = cluster.hosts[host].name;
  if (cluster.launcher == Launcher::local || (cluster.ssh_command.empty() && is_this_host(name))) {
    return {{.argv = {process::upmi_command_path(), "broker", "--placed"}}, name};
  }
  std::vector<std::string> argv = cluster.ssh_command;
  if (argv.empty()) argv = {"ssh", "-x", "-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=10"};
  argv.push_back(name);
  // Only this passes through the remote shell. The job itself travels over the tree.
  argv.push_back(concat(shell_quote(upmi), " broker --placed"));
  // With no terminal to ask on, ssh would otherwise open a window for the password.
  return {{.argv = std::move(argv), .environment = {"SSH_ASKPASS_REQUIRE=never"}}, name};
}

Login::Login(io::Loop& loop, process::ProcessCloner& cloner, LoginCommand command,
             std::function<void(const BootMessage&)> on_message)
    : command_(std::move(command)), on_message_(std::move(on_message)) {
  io::Pipe in = io::Pipe::open();
  io::Pipe out = io::Pipe::open();
  io::Pipe err = io::Pipe::open();
  try {
    process::Environment environment = process::own_environment();
    for (const std::string& entry : command_.program.environment)
      process::assign(environment, entry);
    const auto ready = process::Command::prepare(command_.program, std::move(environment));
    pid_ = cloner.start({.path = ready.path.c_str(),
                         .argv = process::pointers_to(ready.argv).data(),
                         .environment = process::pointers_to(ready.environment).data(),
                         .descriptors = {in.reader.get(), out.writer.get(), err.writer.get(), -1},
                         .descriptor_limit = process::raise_descriptor_limit()});
  } catch (const std::exception& error) {
    fail(explain(error));
  }
  cloner.release_descriptors();
  to_.emplace(loop, std::move(in.writer));
  out_.emplace(loop, std::move(out.reader), [this](std::string_view line) { hear(line); });
  err_.emplace(loop, std::move(err.reader), [this](std::string_view line) { hear(line); });
}

// SIGKILL would leave srun no time to cancel its step.
Login::~Login() { signal(SIGTERM); }

void Login::hear(std::string_view line) {
  if (trim(line).empty()) return;
  const auto message = parse_boot_line(line);
  if (tree_is_up_) return note_dying_words(message, line);
  if (message) return on_message_(*message);

  constexpr std::size_t kept = 8;
  last_words_.push_back(printable(trim(line), 400));
  if (last_words_.size() > kept) last_words_.pop_front();
  // srun says so when one task fails, and goes on waiting for the others.
  if (line.starts_with("srun: error: ") && line.find(": task") != std::string_view::npos) {
    on_message_(BootFailure{"a broker did not start"});
  }
}

// Once the tree is up, a broker that is dying has no other way to say why.
void Login::note_dying_words(const std::optional<BootMessage>& message, std::string_view line) {
  if (!dying_words_.empty()) return;
  if (const auto* failure = message ? std::get_if<BootFailure>(&*message) : nullptr) {
    dying_words_ = "upmi: " + printable(failure->text, 1024);
  } else if (line.starts_with("upmi: ")) {
    dying_words_ = printable(line);
  }
}

std::string Login::exited(const Exit& exit) {
  running_ = false;
  out_->read_some();
  err_->read_some();
  const bool no_upmi = exit.code == not_found_status || exit.code == not_executable_status ||
                       exit.code == usage_status;
  return concat(
      printable(command_.program.argv.front()), ' ', describe(exit),
      no_upmi ? "; install upmi at the same path there, or name the upmi command with --remote-upmi"
              : "; check that it reaches there, with no prompt");
}

void Login::signal(int signal) const {
  if (running_) kill(-pid_, signal);
}

bool Login::is_prompting() const {
  for (const auto* reader : {&out_, &err_}) {
    const std::string_view text = trim((*reader)->unfinished());
    if (!text.ends_with(':') && !text.ends_with('?')) continue;
    for (const std::string_view word : {"assword", "assphrase", "(yes/no"}) {
      if (text.find(word) != std::string_view::npos) return true;
    }
  }
  return false;
}

void Login::fail(std::string_view what, std::string_view host) {
  for (const auto* reader : {&out_, &err_}) {
    if (*reader && !trim((*reader)->unfinished()).empty()) {
      last_words_.push_back(printable(trim((*reader)->unfinished()), 400));
    }
  }
  std::string text = concat("cannot start a broker on ",
                            printable(host.empty() ? command_.destination : host), ": ", what);
  for (const std::string& words : last_words_) append(text, "\nupmi:   ", words);
  throw std::runtime_error(text);
}

}  // namespace upmi::broker
