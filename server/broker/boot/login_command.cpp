#include "server/broker/boot/login_command.hpp"

#include <unistd.h>

#include <algorithm>

#include "libupmi/base/text.hpp"
#include "server/broker/boot/host_values.hpp"
#include "server/hosts/allocation.hpp"
#include "server/hosts/shell.hpp"
#include "server/hosts/slurm_step.hpp"
#include "server/io/loop.hpp"
#include "server/job/verdict.hpp"
#include "server/net/ports.hpp"
#include "server/process/capture.hpp"
#include "server/process/installation.hpp"

namespace upmi::broker {
namespace {

std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

LoginKind kind_of(const Cluster& cluster) {
  if (cluster.launcher == Launcher::slurm) return LoginKind::srun;
  if (cluster.launcher == Launcher::flux) return LoginKind::flux_exec;
  const std::vector<std::string>& command = cluster.ssh_command;
  if (command.empty()) return LoginKind::other;
  if (file_name(command.front()) == "pbs_tmrsh") return LoginKind::pbs_tmrsh;
  if (file_name(command.front()) == "qrsh") return LoginKind::qrsh;
  const bool names_ssh = std::ranges::any_of(
      command, [](const std::string& word) { return contains_any(file_name(word), {"ssh"}); });
  return names_ssh ? LoginKind::ssh : LoginKind::other;
}

// Like srun --overlap, flux exec waits for no other job of the allocation, and does not end when
// another host fails.
LoginCommand flux_exec_command(const Host& host, const std::string& upmi) {
  // flux exec holds back its standard output unless that is a terminal, but not its standard error.
  LoginCommand command{
      .argv = {"flux", "exec", "--quiet", concat("--rank=", host.flux_rank), "/bin/sh", "-c",
               concat("exec ", shell_quote(upmi), " broker --placed >&2")},
      .environment = process::own_environment(),
      .kind = LoginKind::flux_exec,
      .name = "flux exec",
      .destination = host.name};
  // It passes on its own environment.
  for (const std::string& entry : schedulers_host_values().all())
    std::erase(command.environment, entry);
  std::erase_if(command.environment, [](const std::string& entry) {
    return starts_with_any(entry, {"HOST=", "HOSTNAME="});
  });
  return command;
}

}  // namespace

std::string_view advice_for_silent_login(const Cluster& cluster) {
  if (kind_of(cluster) == LoginKind::pbs_tmrsh) {
    return "check that pbs_tmrsh can run hostname there, and that no firewall keeps that host from "
           "connecting to any TCP port of this one";
  }
  if (kind_of(cluster) == LoginKind::flux_exec)
    return "check that its Flux broker answers, with flux overlay status";
  return "check that the login works, and passes its output on at once";
}

LoginCommand login_command(const Cluster& cluster, std::size_t host, bool may_regroup) {
  const std::string upmi =
      cluster.remote_upmi.empty() ? process::upmi_command_path() : cluster.remote_upmi;
  LoginCommand command{.environment = process::own_environment()};
  if (cluster.launcher == Launcher::slurm) {
    command.argv = srun_arguments(cluster.hosts);
    // Slurm would otherwise cancel the whole step when one of its nodes fails.
    if (may_regroup) command.argv.emplace_back("--no-kill");
    command.argv.insert(command.argv.end(), {upmi, "broker", "--placed"});
    std::erase_if(command.environment, is_hidden_from_srun);
    process::assign(command.environment, srun_settings(may_regroup));
    command.destination = "the allocation";
    command.kind = LoginKind::srun;
    command.name = command.argv.front();
    return command;
  }
  command.destination = cluster.hosts[host].name;
  if (cluster.launcher == Launcher::local || cluster.hosts[host].is_here) {
    command.argv = {process::upmi_command_path(), "broker", "--placed"};
    command.name = command.argv.front();
    return command;
  }
  if (cluster.launcher == Launcher::flux) return flux_exec_command(cluster.hosts[host], upmi);
  command.argv = cluster.ssh_command;
  command.kind = kind_of(cluster);
  command.name = command.argv.front();
  command.origin = cluster.ssh_origin;
  if (const int port = cluster.hosts[host].port; port != 0) {
    // ssh takes the first port that it is given. Another command may begin with words of its own.
    const auto place = is_ssh(command.argv) ? command.argv.begin() + 1 : command.argv.end();
    command.argv.insert(place, {"-p", concat(port)});
  }
  // pbs_tmrsh connects no streams, so a command of upmi's runs it: see cli/pbs_login.hpp.
  if (command.kind == LoginKind::pbs_tmrsh) {
    command.argv.insert(command.argv.begin(),
                        {process::upmi_command_path(), std::string(pbs_login_command)});
  }
  command.argv.push_back(command.destination);
  // Only this passes through the remote shell. The job itself travels over the tree.
  command.argv.push_back(concat(shell_quote(upmi), " broker --placed"));
  command.environment = environment_for_ssh();
  // qrsh and blaunch pass on their own environment. qrsh needs this host's TMPDIR itself.
  for (const std::string& entry : schedulers_host_values().devices)
    std::erase(command.environment, entry);
  return command;
}

process::Environment environment_for_ssh() {
  process::Environment environment = process::own_environment();
  // With no terminal to ask on, ssh would otherwise open a window for the password.
  process::assign(environment, {"SSH_ASKPASS_REQUIRE=never"});
  return environment;
}

PortRange srun_port_range(std::optional<Duration> timeout) {
  constexpr Duration patience = std::chrono::seconds{10};
  const Duration limit = std::min(patience, timeout.value_or(patience));
  const Duration began = io::monotonic_now();
  const std::string settings = process::capture({"scontrol", "show", "config"}, limit).value_or("");
  if (settings.empty() && io::monotonic_now() - began >= limit) {
    const std::string what =
        concat("scontrol did not tell Slurm's SrunPortRange within ", format_duration(limit));
    if (limit == timeout) throw StartError(timeout_status, "timed out (--timeout): " + what);
    write_all(STDERR_FILENO, concat("upmi: ", what, "; using any port (see --port-range)\n"));
  }
  for (std::string_view line : split(settings, '\n')) {
    if (trim(take_until(line, '=')) == "SrunPortRange") {
      return net::parse_port_range(trim(line)).value_or(PortRange{});
    }
  }
  return {};
}

}  // namespace upmi::broker
