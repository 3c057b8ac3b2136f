// `upmi start --hosts`: the launcher becomes broker 0, and starts the others through ssh or srun.

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <unordered_map>

#include "libupmi/base/errors.hpp"
#include "server/broker/address.hpp"
#include "server/broker/boot/boot.hpp"
#include "server/broker/boot/login.hpp"
#include "server/broker/boot/login_environment.hpp"
#include "server/broker/boot/root_boot.hpp"
#include "server/broker/broker_process.hpp"
#include "server/launch/root.hpp"
#include "server/launch/setup.hpp"
#include "server/launch/survey.hpp"
#include "server/mpi/needs.hpp"
#include "server/process/children.hpp"
#include "server/process/descriptor_limit.hpp"

namespace upmi::broker {
namespace {

using namespace std::chrono_literals;

// A host that has no rank could not be reached.
struct SpareHostError : std::runtime_error {
  using runtime_error::runtime_error;
};

// Broker 0 has no ranks, and no slots. `machines` are by broker, if they are known yet.
Job plan_job(const Cluster& cluster, JobSpec spec, std::span<const Machine> machines) {
  std::vector<Room> rooms;
  for (std::size_t i = 0; i < cluster.hosts.size(); ++i) {
    rooms.push_back(
        {cluster.hosts[i].slots, machines.empty() ? UnitCounts{} : machines[i + 1].units});
  }
  Placed placed = machines.empty() && needs_unit_counts(spec) ? place_thinly(spec, rooms.size(), 1)
                                                              : place_ranks(spec, rooms, 1);
  return launch::make_job(std::move(spec), std::move(placed));
}

// Two names may have led to one machine. The first one's broker then runs the ranks of both.
void merge_hosts_by_machine(Job& job, const Cluster& cluster, std::span<const Machine> machines) {
  if (cluster.launcher != Launcher::ssh) return;
  std::unordered_map<std::string_view, int> first_on_machine;
  std::vector<int> new_hosts{0};
  for (int host = 1; host < std::ssize(machines); ++host) {
    const std::string& identity = machines[host].identity;
    // A stand-in for ssh that stays on this machine simulates a host.
    const bool is_simulated = identity == machines[0].identity && !is_ssh(cluster.ssh_command);
    const int first = is_simulated ? host : first_on_machine.emplace(identity, host).first->second;
    new_hosts.push_back(first);
    if (first != host) job.slots[first] += std::exchange(job.slots[host], 0);
  }
  job.placement.move_ranks(new_hosts);
}

std::optional<SharedInput> share_input() {
  struct stat input {};
  const bool can_be_reopened = fstat(STDIN_FILENO, &input) == 0 &&
                               (S_ISREG(input.st_mode) || S_ISFIFO(input.st_mode)) &&
                               access("/proc/self/fd/0", R_OK) == 0;
  if (!can_be_reopened) return std::nullopt;
  return SharedInput{getpid(), std::max<off_t>(lseek(STDIN_FILENO, 0, SEEK_CUR), 0)};
}

// Owns the loop, the logins and broker 0, for one try at reaching the hosts. RootBoot decides when
// to log in and what to say, and this class does it.
class RootBroker final : Logins {
 public:
  RootBroker(const TreeOptions& options, Cluster cluster, Job job)
      : cluster_(std::move(cluster)),
        job_(std::move(job)),
        logins_(under_slurm() ? 1 : cluster_.hosts.size()),
        boot_(loop_, broker_.wire_up(), *this, boot_setup(options)) {}

  // Throws only while the job has not begun, or if this process itself is in trouble.
  int run(ReportFile& report) {
    boot_.begin();
    const int status = broker_.serve(report);
    close_logins();
    for (const auto& login : logins_) {
      if (!login->dying_words().empty()) write_all(STDERR_FILENO, login->dying_words() + '\n');
    }
    return status;
  }

 private:
  bool under_slurm() const { return cluster_.launcher == Launcher::slurm; }

  RootBoot::Setup boot_setup(const TreeOptions& options) const {
    RootBoot::Setup setup{options,     {},          under_slurm(), job_.spec.rules.timeout,
                          host_name(), network_id()};
    for (const Host& host : cluster_.hosts) setup.hosts.push_back(host.name);
    setup.first_spare = job_.placement.hosts().back();
    return setup;
  }

  void open(std::size_t login) override {
    logins_[login] = std::make_unique<Login>(
        loop_, cloner_, login_command(cluster_, login),
        [this, login](const BootMessage& message) { boot_.hear(login, message); });
  }
  void send(std::size_t login, const BootMessage& message) override {
    logins_[login]->send(message);
  }
  bool is_prompting(std::size_t login) const override { return logins_[login]->is_prompting(); }
  bool was_turned_away(std::size_t login) const override {
    return logins_[login]->was_turned_away();
  }
  void fail(std::size_t login, std::string_view what, std::string_view host) override try {
    logins_[login]->fail(what, host);
  } catch (const std::runtime_error& error) {
    // One srun serves all hosts, and seldom says which one is at fault.
    const std::size_t culprit = under_slurm() ? cluster_.hosts.size() - 1 : login;
    if (job_.placement.count_on(static_cast<int>(culprit) + 1) > 0) throw;
    throw SpareHostError(error.what());
  }

  Plan plan(const std::vector<Machine>& machines) {
    if (needs_unit_counts(job_.spec)) job_ = plan_job(cluster_, job_.spec, machines);
    merge_hosts_by_machine(job_, cluster_, machines);
    job_.host_labels = boot_.labels();
    if (cluster_.is_own_slurm_node()) job_.shared_input = share_input();
    launch::fit_to_hosts(job_, job_.host_labels, machines);
    for (const auto& login : logins_) login->note_tree_is_up();
    return {job_, own_login_environment(cluster_, job_.spec)};
  }

  void login_exited(int pid, const Exit& exit) {
    for (std::size_t index = 0; index < logins_.size(); ++index) {
      Login* login = logins_[index].get();
      if (login != nullptr && login->running() && login->pid() == pid) {
        return boot_.login_ended(index, login->exited(exit));
      }
    }
  }

  // The brokers are gone. A login to a host that was cut off would never notice.
  void close_logins() {
    for (const auto& login : logins_) login->hang_up();
    io::Timer patience(loop_, [] {});
    for (const int signal : {0, SIGTERM, SIGKILL}) {
      for (const auto& login : logins_) login->signal(signal);
      patience.start(under_slurm() ? 2s : 500ms);
      loop_.run_until(
          [&] { return !patience.running() || std::ranges::none_of(logins_, &Login::running); });
    }
  }

  Cluster cluster_;
  Job job_;
  process::ProcessCloner cloner_;
  io::Loop loop_;
  std::vector<std::unique_ptr<Login>> logins_;  // Null until it is opened.
  BrokerProcess broker_{loop_,
                        {.plan = std::bind_front(&RootBroker::plan, this),
                         .other_child_exited = std::bind_front(&RootBroker::login_exited, this),
                         .suspended = [this](bool suspended) { boot_.set_suspended(suspended); }}};
  RootBoot boot_;
};

// Those that get no rank come last. They need a broker only if a rank may be spawned there.
void leave_out_spare_hosts(Cluster& cluster, Job& job) {
  cluster.hosts.resize(job.placement.hosts().back());
  job.slots.resize(cluster.hosts.size() + 1);
}

// The logins have been told to end, and a broker whose login ends this early exits.
void end_logins() {
  process::await_children(1s);
  for (const int login : process::list_children()) kill(-login, SIGKILL);
  process::kill_descendants();
}

int run_with_or_without_spares(const TreeOptions& options, Cluster cluster, Job job,
                               ReportFile& report) {
  try {
    return RootBroker(options, cluster, job).run(report);
  } catch (const SpareHostError& error) {
    end_logins();
    write_all(STDERR_FILENO, concat("upmi: ", error.what(),
                                    "\nupmi: going on without the hosts that have no rank; nothing "
                                    "can be spawned on them\n"));
  }
  leave_out_spare_hosts(cluster, job);
  return RootBroker(options, std::move(cluster), std::move(job)).run(report);
}

}  // namespace

int run_root(TreeOptions options, Cluster cluster, JobSpec spec) {
  Job job = plan_job(cluster, std::move(spec), {});
  options.survey = launch::survey_for(job.spec, job.placement.host_of(0));
  if (job.placement.hosts().back() < std::ssize(cluster.hosts) &&
      (job.spec.pmi == PmiOffer::none || std::ranges::none_of(job.spec.programs, mpi::may_spawn))) {
    leave_out_spare_hosts(cluster, job);
  }
  ReportFile report(job.spec.report_path, job.spec.rules.timeout);
  // No rank runs below the root but through a broker, which cleans up after it. What ssh leaves
  // running is a connection that the user's other programs share.
  const bool adopts_orphans = cluster.launcher != Launcher::ssh;
  if (const auto status = launch::fork_root_supervisor(job, report, adopts_orphans)) return *status;

  try {
    PortRange& ports = options.network.ports;
    if (cluster.launcher == Launcher::slurm && ports.low == 0) {
      const io::Interruptible while_asking;
      ports = srun_port_range(job.spec.rules.timeout);
    }
    process::reserve_descriptors(4 * std::ssize(cluster.hosts) + 64, "the logins");
    return run_with_or_without_spares(options, std::move(cluster), job, report);
  } catch (const std::exception& error) {
    end_logins();
    return launch::deliver_failed_start(job, report, error);
  }
}

}  // namespace upmi::broker
