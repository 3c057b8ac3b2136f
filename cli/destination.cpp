#include "cli/destination.hpp"

#include <unistd.h>

#include <algorithm>
#include <unordered_map>
#include <variant>

#include "cli/host_order.hpp"
#include "cli/ssh_command.hpp"
#include "libupmi/base/launch.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/allocation.hpp"
#include "server/process/proc.hpp"

namespace upmi::cli {
namespace {

// An allocation that cannot be used is an error only if the job depends on it.
Allocation read_allocation(bool needed) try {
  return find_allocation();
} catch (const UsageError&) {
  if (needed) throw;
  return {};
}

// Finds the scheduler's entry for a host, which may be named with or without its domain.
class NodeIndex {
 public:
  explicit NodeIndex(const Allocation& allocation) {
    for (const Host& node : allocation.hosts) nodes_.emplace(without_domain(node.name), &node);
  }

  // Null if there is none, or more than one.
  const Host* find(std::string_view name) const {
    std::vector<const Host*> alike;
    for (auto [each, end] = nodes_.equal_range(without_domain(name)); each != end; ++each) {
      if (each->second->name == name) return each->second;
      if (is_same_host(each->second->name, name)) alike.push_back(each->second);
    }
    return alike.size() == 1 ? alike.front() : nullptr;
  }

  // Slurm's name for a node need not be its host name.
  const Host* this_node() const {
    const Host* named = find(environment_variable("SLURMD_NODENAME").value_or(""));
    return named != nullptr ? named : find(host_name());
  }

 private:
  std::unordered_multimap<std::string_view, const Host*> nodes_;
};

// The hosts under the scheduler's names for them, or else the first that is not in the allocation.
std::variant<HostList, Host> find_in(const Allocation& allocation, const std::vector<Host>& hosts) {
  const NodeIndex nodes(allocation);
  HostList found;
  for (const Host& host : hosts) {
    const Host* node = nodes.find(host.name);
    if (node == nullptr && is_this_host(host.name)) node = nodes.this_node();
    if (node == nullptr) return host;
    found.add(node->name, host.slots);
  }
  return found;
}

class Chooser {
 public:
  explicit Chooser(const Request& request) : request_(request) {}

  Destination choose() {
    find_hosts();
    if (request_.avoids_this_host) leave_out_this_host();
    order_hosts();
    Destination chosen = choose_launcher();
    chosen.own_hosts = std::move(order_.by_program);
    chosen.listed = std::move(order_.by_rank);
    return chosen;
  }

 private:
  Destination choose_launcher() {
    const bool in_allocation = match_allocation();
    const bool own_ssh = !request_.ssh_command.empty();
    if (hosts_.empty()) {
      if (request_.launcher == Launcher::ssh) {
        throw UsageError("--launcher ssh needs hosts; name them with --hosts or --hostfile");
      }
      explain_staying();
      return {{Launcher::local, {{host_name()}}}, false, notices_};
    }
    const Host* own_node = in_allocation ? NodeIndex(allocation_).this_node() : nullptr;
    for (Host& host : hosts_) {
      host.is_here = !own_ssh && (is_this_host(host.name) ||
                                  (own_node != nullptr && own_node->name == host.name));
    }
    if (hosts_.size() == 1 && hosts_.front().is_here && !request_.launcher &&
        !(in_allocation && needs_slurm_step())) {
      return {{Launcher::local, hosts_}, false, notices_};
    }
    const bool by_scheduler = in_allocation && !own_ssh && !request_.launcher;
    Cluster cluster{request_.launcher.value_or(by_scheduler ? allocation_.launcher : Launcher::ssh),
                    hosts_,
                    {},
                    request_.remote_upmi};
    if (cluster.launcher == Launcher::ssh) {
      if (!by_scheduler) allocation_.login.clear();
      choose_ssh_command(cluster, request_, allocation_.login);
    }
    return {std::move(cluster), true, notices_};
  }

  // Slurm sends its warnings to a job's steps, and gives only steps time to exit once the batch
  // script has ended. So in a batch script, even the ranks of this one node get a step.
  bool needs_slurm_step() const {
    const std::optional<int> script = environment_number("SLURM_TASK_PID");
    return allocation_.launcher == Launcher::slurm && !outer_ && !request_.dry_run && script &&
           process::descends_from(getpid(), *script) && is_installed({"srun"});
  }

  // The first source that names any host gives them all.
  void find_hosts() {
    // A rank of another launch, or of a Slurm step, was given one host and not the allocation.
    const bool may_spread = request_.launcher ? request_.launcher != Launcher::local : !outer_;
    take(read_hosts(request_.host_sources));
    if (hosts_.empty() && may_spread) take(hydras_host_file());
    const bool needed = hosts_.empty() && may_spread;
    allocation_ = read_allocation(needed || request_.launcher == Launcher::slurm);
    from_scheduler_ = needed && !allocation_.hosts.empty();
    if (from_scheduler_) {
      hosts_ = allocation_.hosts;
      notices_ = allocation_.notices;
    }
    if (hosts_.empty() && may_spread) take(open_mpis_host_file());
    if (request_.spec.layout.ranks_per_host != 0) return;
    const HostsFrom origin = from_scheduler_                 ? HostsFrom::scheduler
                             : request_.host_sources.empty() ? HostsFrom::variable
                                                             : HostsFrom::options;
    for (std::string& notice : apply_slot_variables(hosts_, origin)) {
      notices_.push_back(std::move(notice));
    }
  }

  void take(const HostList& list) {
    hosts_ = list.hosts();
    notices_ = list.notices();
    for (const int host : request_.sequential ? list.mentions() : std::vector<int>{})
      sequence_.push_back(hosts_[host].name);
  }

  void leave_out_this_host() {
    const Host* own_node = NodeIndex(allocation_).this_node();
    const auto is_here = [&](const std::string& name) {
      return is_this_host(name) || (own_node != nullptr && own_node->name == name);
    };
    std::erase_if(hosts_, [&](const Host& host) { return is_here(host.name); });
    std::erase_if(sequence_, is_here);
    if (hosts_.empty() && request_.program_hosts.empty()) {
      throw UsageError(
          "no rank is to run on this host, and the job has no other; name some with --hosts");
    }
  }

  // If programs or ranks name their own hosts, those become the job's.
  void order_hosts() {
    const std::vector<std::string>& by_rank =
        request_.rank_hosts.empty() ? sequence_ : request_.rank_hosts;
    if (by_rank.empty() && request_.program_hosts.empty()) return;
    if (!by_rank.empty() && !request_.program_hosts.empty()) {
      throw UsageError(
          "both the ranks and the programs are given hosts; leave out the programs' own");
    }
    const std::vector<Host> pool = hosts_.empty() ? std::vector<Host>{{host_name()}} : hosts_;
    order_ = by_rank.empty() ? order_by_programs(request_.program_hosts, pool)
                             : order_by_ranks(by_rank, pool, !request_.host_sources.empty());
    hosts_ = order_.hosts;
    if (request_.avoids_this_host && std::ranges::any_of(hosts_, is_this_host, &Host::name)) {
      throw UsageError(
          "no rank is to run on this host, but a program or a rank is given it; name other hosts "
          "for that one");
    }
    notices_.insert(notices_.end(), order_.notices.begin(), order_.notices.end());
    from_scheduler_ = false;
  }

  // Returns whether the scheduler can reach all of the hosts. If so, they get its names for them.
  bool match_allocation() {
    const bool needs_slurm = request_.launcher == Launcher::slurm;
    if (needs_slurm && allocation_.launcher != Launcher::slurm) {
      throw UsageError("--launcher slurm needs an allocation; run it under salloc or sbatch");
    }
    if (from_scheduler_) return true;
    const bool chose_otherwise = request_.launcher || !request_.ssh_command.empty();
    if (allocation_.hosts.empty() || (chose_otherwise && !needs_slurm)) return false;
    // A container in a Slurm job has its variables, and seldom its commands.
    if (!needs_slurm && allocation_.launcher == Launcher::slurm && !is_installed({"srun"}))
      return false;
    auto found = find_in(allocation_, hosts_);
    if (const Host* stranger = std::get_if<Host>(&found)) {
      if (!needs_slurm) return false;
      throw UsageError(concat("host ", quote(stranger->name),
                              " is not in this Slurm allocation; see SLURM_JOB_NODELIST"));
    }
    // Two names for one node have become one host.
    const HostList& nodes = std::get<HostList>(found);
    hosts_ = nodes.hosts();
    for (int& host : order_.by_rank) host = nodes.mentions()[host];
    for (std::vector<HostChoice>& choices : order_.by_program) {
      for (HostChoice& each : choices) each.host = nodes.mentions()[each.host];
    }
    return true;
  }

  // Only the first of the outer launch's ranks says so.
  void explain_staying() {
    const bool quiet = !request_.spec.rules.notice_after;
    if (request_.launcher || quiet || allocation_.hosts.size() < 2 || !outer_ || outer_->rank > 0) {
      return;
    }
    notices_.push_back(concat(
        "running on ", printable(host_name()), " alone, of the ", allocation_.hosts.size(),
        " hosts in this ", allocation_.scheduler, " allocation, since ", outer_->variable,
        " shows that another launcher started upmi; to spread, run it from the job's script or add "
        "--launcher ",
        allocation_.launcher == Launcher::slurm ? "slurm" : "ssh",
        ", and to stay, --launcher local"));
  }

  const Request& request_;
  std::optional<Launch> outer_ = advertised_launch();
  Allocation allocation_;
  std::vector<Host> hosts_;
  std::vector<std::string> sequence_;  // The hosts as they were named, if each mention is a rank.
  HostOrder order_;
  bool from_scheduler_ = false;
  std::vector<std::string> notices_;
};

}  // namespace

Destination choose_destination(const Request& request) { return Chooser(request).choose(); }

}  // namespace upmi::cli
