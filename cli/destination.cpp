#include "cli/destination.hpp"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "cli/host_order.hpp"
#include "cli/outer_launch.hpp"
#include "cli/ssh_command.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/net/own_names.hpp"
#include "server/process/proc.hpp"

namespace upmi::cli {
namespace {

// "other@localhost" needs a login although it is this machine.
bool is_for_another_user(std::string_view name) {
  if (name == without_user(name)) return false;
  const passwd* own = getpwuid(getuid());
  return own == nullptr || name.substr(0, name.rfind('@')) != own->pw_name;
}

// Whether the turns say more than the hosts' slots do. A variable may have changed those slots.
bool has_turns_of_its_own(const HostOrder& order) {
  std::vector<int> slots(order.hosts.size());
  for (const HostChoice& turn : order.turns) slots[turn.host] += turn.slots;
  return !std::ranges::is_sorted(order.turns, {}, &HostChoice::host) &&
         std::ranges::equal(slots, order.hosts, {}, {},
                            [](const Host& host) { return ranks_for(host.slots); });
}

class Chooser {
 public:
  explicit Chooser(const Request& request) : request_(request) {}

  Destination choose() {
    order_hosts();
    Destination chosen = choose_launcher();
    chosen.notices = sources_.of_job().notices();
    chosen.notices.insert(chosen.notices.end(), order_.notices.begin(), order_.notices.end());
    chosen.own_hosts = std::move(order_.by_program);
    chosen.listed = std::move(order_.by_rank);
    if (!request_.fills_each_host && has_turns_of_its_own(order_))
      chosen.turns = std::move(order_.turns);
    return chosen;
  }

 private:
  // If programs or ranks name their own hosts, those become the job's.
  void order_hosts() {
    const HostList pool = request_.avoids_this_host ? without_this_host() : sources_.of_job();
    const bool by_rank =
        !request_.rank_hosts.empty() || (request_.sequential && !pool.hosts().empty());
    if (by_rank && !request_.program_hosts.empty()) {
      throw UsageError(
          "both the ranks and the programs are given hosts; leave out the programs' own");
    }
    std::vector<Host> hosts = pool.hosts();
    std::vector<std::string> notices = with_default_slots(hosts);
    if (hosts.empty()) hosts.push_back({host_name()});
    if (!request_.rank_hosts.empty()) {
      order_ = order_by_rank_file(request_, hosts);
    } else if (!request_.program_hosts.empty()) {
      order_ = order_by_programs(request_, sources_, hosts);
    } else {
      order_ = by_rank ? order_by_mentions(pool) : order_by_slots(pool);
      const bool slots_give_size =
          std::ranges::count(request_.spec.programs, 0, &Program::count) > 0;
      if (order_.hosts.empty() && request_.host_defaults.slots && slots_give_size)
        order_.hosts = hosts;
      with_default_slots(order_.hosts);
    }
    order_.notices.insert(order_.notices.end(), notices.begin(), notices.end());
    if (!request_.avoids_this_host) return;
    learn_own_names(order_.hosts);
    if (std::ranges::any_of(order_.hosts, [&](const Host& host) { return is_here(host); })) {
      throw UsageError(
          "no rank is to run on this host, but a program or a rank is given it; name other hosts "
          "for that one");
    }
  }

  std::vector<std::string> with_default_slots(std::vector<Host>& hosts) const {
    if (request_.spec.layout.ranks_per_host != 0) return {};
    return sources_.apply_default_slots(hosts);
  }

  HostList without_this_host() {
    learn_own_names(sources_.of_job().hosts());
    HostList others = sources_.of_job().rewritten(
        [&](const Host& host) { return is_here(host) ? std::nullopt : std::optional(host); });
    if (others.hosts().empty() && request_.program_hosts.empty()) {
      throw UsageError(
          "no rank is to run on this host, and the job has no other; name some with --hosts");
    }
    return others;
  }

  // Simulated hosts have made-up names, and Slurm says which node is this one.
  void learn_own_names(const std::vector<Host>& hosts) {
    if (request_.launcher == Launcher::local) return;
    std::vector<std::string> unknown;
    for (const Host& host : hosts) {
      const bool is_slurms =
          allocation_.launcher == Launcher::slurm && nodes_.find(host.name) != nullptr;
      if (is_slurms || is_here(host)) continue;
      const auto [name, is_new] = looked_up_.emplace(without_user(host.name));
      if (is_new) unknown.push_back(*name);
    }
    own_names_.merge(net::own_names_among(unknown));
  }

  // A port may lead to a container or through a tunnel.
  bool is_here(const Host& host) const {
    if (host.port != 0) return false;
    const std::string name(without_user(host.name));
    const bool is_own_node = own_node_ != nullptr && nodes_.find(name) == own_node_;
    return (is_this_host(name) || is_own_node || own_names_.contains(name)) &&
           !is_for_another_user(host.name);
  }

  // All names of this machine become the first of them.
  void mark_this_host() {
    const bool insists_on_login =
        request_.launcher == Launcher::ssh && !request_.ssh_command.empty();
    const Host* first = nullptr;
    order_.rename([&](Host& host) {
      if (!is_here(host)) return;
      host.is_here = !insists_on_login;
      if (first == nullptr) first = &host;
      if (request_.launcher != Launcher::local) host.name = first->name;
    });
  }

  Destination choose_launcher() {
    learn_own_names(order_.hosts);
    const bool in_allocation = match_allocation();
    mark_this_host();
    const std::vector<Host>& hosts = order_.hosts;
    if (outer_) {
      for (std::string& notice : check_nested_start(request_, hosts, *outer_, allocation_))
        order_.notices.push_back(std::move(notice));
    }
    if (hosts.empty()) {
      if (request_.launcher == Launcher::ssh) {
        throw UsageError("--launcher ssh needs hosts; name them with --hosts or --hostfile");
      }
      return {{Launcher::local, {{host_name()}}}, false};
    }
    const bool by_scheduler = in_allocation && request_.ssh_command.empty() && !request_.launcher &&
                              selects(request_.host_defaults.starters, allocation_.component);
    if (hosts.size() == 1 && hosts.front().is_here && !request_.launcher &&
        !(by_scheduler && needs_slurm_step())) {
      return {{Launcher::local, hosts}, false};
    }
    Cluster cluster{request_.launcher.value_or(by_scheduler ? allocation_.launcher : Launcher::ssh),
                    hosts,
                    {},
                    request_.remote_upmi};
    if (cluster.launcher == Launcher::ssh) {
      choose_ssh_command(cluster, request_,
                         by_scheduler ? allocation_.login : std::vector<std::string>{});
    }
    return {std::move(cluster)};
  }

  // Slurm sends its warnings to a job's steps, and gives only steps time to exit once the batch
  // script has ended. So in a batch script, even the ranks of this one node get a step.
  bool needs_slurm_step() const {
    const std::optional<int> script = environment_number("SLURM_TASK_PID");
    return allocation_.launcher == Launcher::slurm && !outer_ && !request_.dry_run && script &&
           process::descends_from(getpid(), *script) && is_installed({"srun"});
  }

  // Null unless the scheduler can reach that host. Only ssh knows what to do with a port.
  const Host* node_for(const Host& host) const {
    if (is_here(host) && own_node_ != nullptr) return own_node_;
    return host.port == 0 ? nodes_.find(host.name) : nullptr;
  }

  // Returns whether the scheduler can reach all of the hosts. If so, they get its names for them.
  bool match_allocation() {
    const bool needs_slurm = request_.launcher == Launcher::slurm;
    if (needs_slurm && allocation_.launcher != Launcher::slurm) {
      throw UsageError("--launcher slurm needs an allocation; run it under salloc or sbatch");
    }
    const bool has_own_hosts = !order_.by_rank.empty() || !order_.by_program.empty();
    if (sources_.is_from_scheduler() && !has_own_hosts) return true;
    const bool chose_otherwise = request_.launcher || !request_.ssh_command.empty();
    if (allocation_.nodes.hosts().empty() || (chose_otherwise && !needs_slurm)) return false;
    // A container in a Slurm job has its variables, and seldom its commands.
    if (!needs_slurm && allocation_.launcher == Launcher::slurm && !is_installed({"srun"}))
      return false;
    for (const Host& host : order_.hosts) {
      if (node_for(host) != nullptr) continue;
      if (!needs_slurm) return false;
      if (host.port != 0) {
        throw UsageError(concat("host ", quote(host.name),
                                " has a port, which only ssh can use; leave out --launcher slurm"));
      }
      throw UsageError(concat("host ", quote(host.name),
                              " is not in this Slurm allocation; see SLURM_JOB_NODELIST"));
    }
    order_.rename([&](Host& host) { host = {node_for(host)->name, host.slots}; });
    return true;
  }

  const Request& request_;
  const std::optional<Launch> outer_ = advertised_launch();
  // A rank of another launch, or of a Slurm step, was given one host and not the allocation.
  HostSources sources_{request_,
                       request_.launcher ? request_.launcher != Launcher::local : !outer_};
  const Allocation& allocation_ = sources_.allocation();
  const HostIndex nodes_{allocation_.nodes.hosts()};
  const Host* own_node_ = nodes_.this_node();
  std::set<std::string> looked_up_;  // The names that the name service has been asked about.
  std::set<std::string> own_names_;  // Those of them that stand for this machine.
  HostOrder order_;
};

}  // namespace

Destination choose_destination(const Request& request) { return Chooser(request).choose(); }

}  // namespace upmi::cli
