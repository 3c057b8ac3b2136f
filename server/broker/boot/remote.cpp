// `upmi broker --placed`: a broker that the root has started through a login.

#include <sys/stat.h>
#include <unistd.h>

#include "libupmi/base/errors.hpp"
#include "server/broker/address.hpp"
#include "server/broker/boot/boot.hpp"
#include "server/broker/boot/login_environment.hpp"
#include "server/broker/boot/remote_boot.hpp"
#include "server/broker/broker_process.hpp"
#include "server/io/line_reader.hpp"
#include "server/io/pipe.hpp"
#include "server/launch/front.hpp"
#include "server/process/descriptor_limit.hpp"

namespace upmi::broker {
namespace {

supervisor::Workplace prepare_for(const Plan& plan) {
  return plan.login ? adopt(*plan.login, plan.job.spec) : supervisor::Workplace{};
}

void tell_root(const BootMessage& message) { write_all(STDOUT_FILENO, format_boot_line(message)); }

std::string slurm_node() {
  return std::string(environment_variable("SLURMD_NODENAME").value_or(""));
}

int boot_and_run(io::Loop& loop, BrokerProcess& broker) {
  RemoteBoot boot(loop, broker.wire_up(), {slurm_node(), network_id()}, tell_root);
  io::LineReader login(loop, io::copy_of_stdin(), [&](std::string_view line) {
    if (const auto message = parse_boot_line(line)) boot.hear(*message);
  });

  const auto is_up = [&] { return broker.wire_up().tree_is_up(); };
  while (!is_up()) {
    if (login.ended()) boot.login_ended();
    if (boot.is_over()) return 1;
    try {
      loop.run_until([&] { return is_up() || login.ended() || boot.is_over(); });
    } catch (const std::exception& error) {
      if (is_up()) throw;
      boot.fail(explain(error));
    }
  }
  ReportFile none("");
  return broker.serve(none);
}

}  // namespace

int run_remote() {
  struct stat input {};
  if (fstat(STDIN_FILENO, &input) != 0 || !(S_ISFIFO(input.st_mode) || S_ISSOCK(input.st_mode))) {
    throw UsageError(
        "--placed is for upmi start to use, through a login that passes its input on and has no "
        "terminal (no ssh -t)");
  }
  if (const auto status = launch::fork_supervisor({})) return *status;
  process::grow_descriptor_table();
  std::optional<io::Loop> loop;
  std::optional<BrokerProcess> broker;
  try {
    broker.emplace(loop.emplace(), BrokerProcess::Hooks{.prepare = prepare_for});
    return boot_and_run(*loop, *broker);
  } catch (const std::exception& error) {
    if (broker && broker->wire_up().tree_is_up()) throw;
    tell_root(BootFailure{explain(error), slurm_node()});
    return 1;
  }
}

}  // namespace upmi::broker
