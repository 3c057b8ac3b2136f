#include "server/broker/boot/root_plan.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "server/broker/boot/login_environment.hpp"
#include "server/launch/setup.hpp"

namespace upmi::broker {
namespace {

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

}  // namespace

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

bool has_spare_hosts(const Cluster& cluster, const Job& job) {
  return job.placement.hosts().back() < std::ssize(cluster.hosts);
}

void leave_out_spare_hosts(Cluster& cluster, Job& job) {
  cluster.hosts.resize(job.placement.hosts().back());
  job.slots.resize(cluster.hosts.size() + 1);
}

Plan plan_runs(const Cluster& cluster, Job job, const std::vector<Machine>& machines) {
  merge_hosts_by_machine(job, cluster, machines);
  job.host_labels = {host_name()};
  for (const Host& host : cluster.hosts) job.host_labels.emplace_back(without_user(host.name));
  if (cluster.is_own_slurm_node() && !job.copies_input) job.shared_input = share_input();
  launch::fit_to_hosts(job, job.host_labels, machines);
  LoginEnvironment login = own_login_environment(cluster, job.spec);
  return {std::move(job), std::move(login)};
}

}  // namespace upmi::broker
