#include "cli/destination.hpp"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <iterator>
#include <set>

#include "cli/host_order.hpp"
#include "libupmi/base/launch.hpp"
#include "libupmi/base/processes.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/shell.hpp"
#include "server/job/layout.hpp"
#include "server/mpi/needs.hpp"
#include "server/net/own_names.hpp"
#include "server/process/proc.hpp"
#include "server/process/program_path.hpp"

namespace upmi::cli {
namespace {

using Words = std::vector<std::string>;

bool is_installed(const Words& command) {
  return !command.empty() &&
         process::find_program(command.front(), "", environment_variable("PATH")).has_value();
}

// Slurm sets Hydra's variables for srun, and then names srun in the variable for the launcher.
std::optional<Setting> hydras_ssh_variable(std::initializer_list<const char*> names) {
  const auto kind = given_variable({"HYDRA_LAUNCHER", "HYDRA_BOOTSTRAP", "I_MPI_HYDRA_BOOTSTRAP"});
  const auto given = given_variable(names);
  if (!given || (kind && kind->value != "ssh" && kind->value != "rsh")) return std::nullopt;
  return Setting{std::string(given->name), std::string(given->value)};
}

Words words_in(const Setting& setting) {
  if (auto words = split_shell_words(setting.text)) return std::move(*words);
  throw UsageError(
      concat(setting.origin, " has a quote that is not closed: ", quote(setting.text)));
}

// Open MPI takes a list of choices, "ssh : rsh" or "ssh:rsh".
Words first_installed(const Setting& agent) {
  std::vector<Words> choices(1);
  for (std::string& word : words_in(agent)) {
    if (word == ":") {
      choices.emplace_back();
    } else if (choices.back().empty() && !is_installed({word})) {
      for (const std::string_view name : split(word, ':')) choices.push_back({std::string(name)});
    } else {
      choices.back().push_back(std::move(word));
    }
  }
  for (const Words& choice : choices) {
    if (is_installed(choice)) return choice;
  }
  std::erase(choices, Words{});
  if (choices.empty()) throw UsageError(agent.origin + " needs a command, such as ssh");
  return choices.front();
}

Words with_options(Words command, const std::optional<Setting>& options) {
  if (options) std::ranges::move(words_in(*options), std::back_inserter(command));
  return command;
}

// For a request without --ssh. A login of `allocation` replaces ssh if it is installed, and no
// setting of another launcher has chosen a command or options. A site may forbid ssh or the
// scheduler's login. A failure says "(ORIGIN chose this command)", so the origin names the option
// that chooses the other login.
void choose_ssh_command(Cluster& cluster, const Request& request, const Allocation& allocation) {
  const auto agent = request.ssh_agent
                         ? request.ssh_agent
                         : hydras_ssh_variable({"HYDRA_LAUNCHER_EXEC", "HYDRA_BOOTSTRAP_EXEC",
                                                "I_MPI_HYDRA_BOOTSTRAP_EXEC"});
  const auto options =
      request.ssh_options
          ? request.ssh_options
          : hydras_ssh_variable({"HYDRA_LAUNCHER_EXTRA_ARGS", "HYDRA_LAUNCH_EXTRA_ARGS",
                                 "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS"});
  const bool has_ssh = is_installed({"ssh"});
  const bool falls_back = allocation.login.empty() && !has_ssh;
  Words& command = cluster.ssh_command;
  command = falls_back ? allocation.fallback_login : allocation.login;
  if (!agent && !options && is_installed(command)) {
    if (has_ssh) cluster.ssh_origin = "no --launcher ssh was given, so upmi";
    return;
  }
  if (is_installed(allocation.fallback_login))
    cluster.ssh_origin =
        concat("no --ssh ", allocation.fallback_login.front(), " was given, so upmi");
  if (agent) cluster.ssh_origin = agent->origin;
  command = with_options(agent ? first_installed(*agent) : Words{"ssh"}, options);
  // ssh takes the first value that it is given, so ours come last.
  if (is_ssh(command))
    command.insert(command.end(), {"-x", "-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=10"});
}

// "other@localhost" needs a login although it is this machine.
bool is_for_another_user(std::string_view name) {
  if (name == without_user(name)) return false;
  const passwd* own = getpwuid(getuid());
  return own == nullptr || name.substr(0, name.rfind('@')) != own->pw_name;
}

// Whether hosts are named in turns, as in "a,b,a,b", and no variable has since changed their slots.
bool has_turns_of_its_own(const HostOrder& order) {
  std::vector<int> slots(order.hosts.size());
  for (const HostChoice& turn : order.turns) slots[turn.host] += turn.slots;
  return !std::ranges::is_sorted(order.turns, {}, &HostChoice::host) &&
         std::ranges::equal(slots, order.hosts, {}, {},
                            [](const Host& host) { return ranks_for(host.slots); });
}

// Whether the launcher that sets this variable started this very command, which all of its ranks
// then run. A script or a program in between would have the variable too, and may know better.
bool is_set_by_parent(const char* variable) {
  return InitialEnvironment(getppid()).value_of(variable) != environment_variable(variable);
}

// A plain tool such as hostname does the same in a job of any size.
bool may_be_parallel(const Program& program) {
  const mpi::Needs needs = mpi::needs_of(program);
  return needs.pmi || needs.pmix || mpi::may_spawn(program);
}

std::string copies_and_cure(const Launch& outer, std::string_view job, bool is_local) {
  return concat("upmi start is in one of ", outer.size ? concat(*outer.size) : "several",
                " ranks of another launcher, as ", outer.variable,
                " shows, so each of them would run ", job,
                "; for one job, run upmi start without that launcher, or have the launcher run "
                "upmi broker; for separate jobs, add --launcher ",
                is_local ? "local" : "ssh");
}

// The launch of which this process is a rank. One that has started Flux's brokers does not count.
std::optional<Launch> enclosing_launch() {
  const std::optional<Launch> launch = advertised_launch();
  return launch && is_from_outside_flux(launch->variable) ? std::nullopt : launch;
}

// First orders the job's hosts, and then chooses how to reach them.
class Chooser {
 public:
  explicit Chooser(Request& request) : request_(request) {}

  Destination choose() {
    std::ranges::copy(sources_.notices(), std::back_inserter(request_.notices));
    order_hosts();
    Destination chosen = choose_launcher();
    JobSpec& spec = request_.spec;
    for (std::size_t i = 0; i < order_.by_program.size(); ++i)
      spec.programs[i].own_hosts = order_.by_program[i];
    spec.layout.listed = std::move(order_.by_rank);
    if (!request_.fills_each_host && has_turns_of_its_own(order_))
      spec.layout.turns = std::move(order_.turns);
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
    const std::optional<std::string> notice = sources_.apply_default_slots(hosts);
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
      sources_.apply_default_slots(order_.hosts);
    }
    if (notice) request_.notices.push_back(*notice);
    if (!request_.avoids_this_host) return;
    learn_own_names(order_.hosts);
    if (std::ranges::any_of(order_.hosts, [&](const Host& host) { return is_here(host); })) {
      throw UsageError(
          "no rank is to run on this host, but a program or a rank is given it; name other hosts "
          "for that one");
    }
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

  // Asks the name service which of `hosts` are this machine. That is not needed for --launcher
  // local, whose names are made up, nor for the nodes of Slurm and Flux, whose names for this one
  // are known.
  void learn_own_names(const std::vector<Host>& hosts) {
    if (request_.launcher == Launcher::local) return;
    std::vector<std::string> unknown;
    for (const Host& host : hosts) {
      const bool is_node = is_schedulers(allocation_.launcher) && nodes_.find(host.name) != nullptr;
      if (is_node || is_here(host)) continue;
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

  // Marks the hosts that are this machine, and merges them under the name that came first.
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
    if (outer_ && !request_.launcher) check_nested_start(*outer_);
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
    if (cluster.launcher == Launcher::flux) {
      for (Host& host : cluster.hosts) {
        if (!host.is_here) host.flux_rank = allocation_.flux_ranks.at(host.name);
      }
    }
    if (cluster.launcher != Launcher::ssh) return {std::move(cluster)};
    if (request_.ssh_command.empty()) {
      const Allocation none{};
      choose_ssh_command(cluster, request_, by_scheduler ? allocation_ : none);
    } else {
      cluster.ssh_command = with_options(request_.ssh_command, request_.ssh_options);
    }
    return {std::move(cluster)};
  }

  // `upmi start` as a rank of another launcher is seldom what the user meant. Refuses if each of
  // several ranks would run a job of one that nobody asked for, as under "srun -n 2 upmi start
  // ./app". In doubtful cases, only the outer launch's first rank adds a notice.
  void check_nested_start(const Launch& outer) {
    const std::vector<Host>& hosts = order_.hosts;
    const JobSpec& spec = request_.spec;
    const bool has_one_slot = hosts.empty() || (hosts.size() == 1 && hosts.front().slots <= 1);
    const bool is_job_of_one = has_one_slot && spec.programs.size() == 1 &&
                               spec.programs.front().count == 0 && !slots_are_replaced(spec.layout);
    const bool is_local = std::ranges::all_of(hosts, &Host::is_here);
    const bool is_repeated = outer.has_several_ranks() && is_set_by_parent(outer.variable);
    // This reads the programs' files, which most tasks of a farm need not pay for.
    const auto is_parallel = [&] { return std::ranges::any_of(spec.programs, may_be_parallel); };
    if (is_repeated && is_job_of_one && is_parallel())
      throw UsageError(copies_and_cure(outer, "a job of one rank", is_local));
    if (!spec.rules.notice_after || outer.rank > 0) return;

    // Whoever types upmi start twice, and gives the inner one a size, means it.
    const bool may_be_a_mistake = is_job_of_one
                                      ? is_repeated || (is_local && outer.has_several_ranks())
                                      : is_repeated && !is_set_by_parent("UPMI_SIZE");
    const std::size_t nodes = allocation_.nodes.hosts().size();
    const bool leaves_nodes_out = nodes > 1 && hosts.empty();
    if (may_be_a_mistake && (!leaves_nodes_out || is_parallel()))
      return request_.notices.push_back(copies_and_cure(outer, "a job of its own", is_local));
    if (!leaves_nodes_out) return;
    request_.notices.push_back(
        concat("running on ", printable(host_name()), " alone, of the ", nodes, " hosts in this ",
               allocation_.scheduler, " allocation, since ", outer.variable,
               " shows that another launcher started upmi; to spread, run it from the job's "
               "script or add --launcher ",
               is_schedulers(allocation_.launcher) ? allocation_.component : "ssh",
               ", and to stay, --launcher local"));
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
    const bool needs_scheduler = is_schedulers(request_.launcher);
    const bool needs_slurm = request_.launcher == Launcher::slurm;
    if (needs_scheduler && allocation_.launcher != request_.launcher) {
      throw UsageError(
          needs_slurm ? "--launcher slurm needs an allocation; run it under salloc or sbatch"
                      : "--launcher flux needs a Flux instance of your own, and flux on the PATH; "
                        "run it under flux alloc, flux batch or flux start");
    }
    const bool has_own_hosts = !order_.by_rank.empty() || !order_.by_program.empty();
    if (sources_.is_from_scheduler() && !has_own_hosts) return true;
    const bool chose_otherwise = request_.launcher || !request_.ssh_command.empty();
    if (allocation_.nodes.hosts().empty() || (chose_otherwise && !needs_scheduler)) return false;
    // A container in a Slurm job has its variables, and seldom its commands.
    if (!needs_slurm && allocation_.launcher == Launcher::slurm && !is_installed({"srun"}))
      return false;
    for (const Host& host : order_.hosts) {
      if (node_for(host) != nullptr) continue;
      if (!needs_scheduler) return false;
      if (host.port != 0) {
        throw UsageError(concat("host ", quote(host.name),
                                " has a port, which only ssh can use; leave out --launcher ",
                                allocation_.component));
      }
      throw UsageError(concat("host ", quote(host.name), " is not in this ", allocation_.scheduler,
                              " allocation; see ",
                              needs_slurm ? "SLURM_JOB_NODELIST" : "flux resource list"));
    }
    order_.rename([&](Host& host) { host = {node_for(host)->name, host.slots}; });
    return true;
  }

  Request& request_;
  const std::optional<Launch> outer_ = enclosing_launch();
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

Destination choose_destination(Request& request) { return Chooser(request).choose(); }

}  // namespace upmi::cli
