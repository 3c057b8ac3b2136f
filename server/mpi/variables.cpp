#include "server/mpi/variables.hpp"

#include <glob.h>

#include <algorithm>
#include <memory>
#include <set>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/mpi/needs.hpp"
#include "server/net/interfaces.hpp"

namespace upmi::mpi {
namespace {

// Spawned ranks count too.
bool stays_on_one_machine(const Job& job) {
  std::set<std::string_view> names(job.host_names.begin(), job.host_names.end());
  names.erase("");
  return names.size() <= 1;
}

// ",mlx5_0:1,mlx5_1:1".
std::string active_rdma_ports() {
  glob_t found{};
  glob("/sys/class/infiniband/*/ports/*/state", 0, nullptr, &found);
  const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&found, globfree);
  std::string ports;
  for (const char* path : std::span(found.gl_pathv, found.gl_pathc)) {
    const std::vector<std::string_view> parts = split(path, '/');
    if (contains_any(read_file(path), {"ACTIVE"}))
      append(ports, ',', parts.at(4), ':', parts.at(6));
  }
  return ports;
}

// A process has one label. A name server can be slow, so no restart asks it again.
bool is_usable_name(const std::string& label) {
  static const bool is_usable = net::names_own_network(label);
  return is_usable;
}

}  // namespace

// Open MPI reads a parameter's long name, which begins with its project, before the usual one.
// So these also win over an OMPI_MCA_schizo or OMPI_MCA_pmix that a rank's own script sets.
process::Environment open_mpi_job_variables(const Job& job) {
  process::Environment variables = {
      // Without this, Open MPI 4 ignores the server and runs each rank as a job of its own.
      "OMPI_MCA_orte_schizo=ompi",
      // These clients of Open MPI 4 would look for another launcher, or for none.
      "OMPI_MCA_opal_pmix=^s1,s2,cray,flux,isolated",
      // The PSM2 transport does not start without a key, which no other job may share.
      "OMPI_MCA_orte_precondition_transports=" + job.transport_key,
  };
  if (job.spec.rules.ulfm) variables.emplace_back("OMPI_MCA_mpi_ft_enable=1");
  return variables;
}

// Brokers that share a machine also share its name.
int ranks_on_this_machine(const Job& job, int host) {
  if (job.host_names.empty()) return job.placement.count_on(host);
  int ranks = 0;
  for (int other = 0; other < std::ssize(job.host_names); ++other) {
    if (job.host_names[other] == job.host_names.at(host)) ranks += job.placement.count_on(other);
  }
  return ranks;
}

bool is_oversubscribed(const Job& job, int host, int spawned_ranks) {
  return ranks_on_this_machine(job, host) + spawned_ranks > usable_cpus();
}

process::Environment settings_for_pmi() {
  // MPICH 5 would wait for its host's ranks in shared memory, where we cannot see it.
  return {"MPIR_CVAR_INIT_SKIP_PMI_BARRIER=0"};
}

process::Environment settings_for_pmix(const Job& job, bool oversubscribed,
                                       const std::string& scratch) {
  process::Environment settings = {
      // Binding is ours to do, or to leave. Open MPI 4 would read the topology to see about it.
      "OMPI_MCA_orte_bound_at_launch=1",
      // There the segments of two brokers on one machine cannot collide, and none is left behind.
      "OMPI_MCA_btl_vader_backing_directory=" + scratch,
      "OMPI_MCA_osc_sm_backing_directory=" + scratch,
      "OMPI_MCA_osc_rdma_backing_directory=" + scratch,
  };
  // MPICH 5 refuses to choose between PMI and PMIx.
  if (offers_pmi(job.spec.pmi)) settings.emplace_back("MPIR_CVAR_PMI_VERSION=1");
  // Ranks then yield while they wait, and do not spin through each other's time.
  if (oversubscribed) settings.emplace_back("OMPI_MCA_mpi_oversubscribe=1");
  // Open MPI avoids loopback, but a job on one machine needs no more, and may have no more.
  if (stays_on_one_machine(job)) settings.emplace_back("OMPI_MCA_btl_tcp_if_include=lo");
  return settings;
}

std::string name_for_mpich(const std::string& label, const std::vector<Program>& programs) {
  const auto may_be_mpich = [](const Program& program) {
    const Needs needs = needs_of(program);
    return needs.mpich || (!needs.pmi && !needs.pmix);
  };
  // A name that only ssh or a scheduler knows would make MPI_Init fail.
  std::string own = host_name();
  const bool usable =
      label != own && std::ranges::any_of(programs, may_be_mpich) && is_usable_name(label);
  return usable ? label : own;
}

process::Environment settings_for_interface(const std::string& name_or_cidr) {
  const auto address = name_or_cidr.empty() ? std::nullopt : net::find_address(name_or_cidr);
  if (!address) return {};
  const std::string& name = address->interface;
  // Open MPI tells two networks on one interface apart, but reads only IPv4's.
  const bool is_ipv4_network =
      name_or_cidr.find('/') != std::string::npos && address->ip.size() == 4;
  return {"OMPI_MCA_btl_tcp_if_include=" + (is_ipv4_network ? name_or_cidr : name),
          "MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE=" + name, "FI_TCP_IFACE=" + name,
          "FI_SOCKETS_IFACE=" + name,
          // UCX has one list for all kinds of device.
          "UCX_NET_DEVICES=" + name + active_rdma_ports()};
}

bool asks_for_fault_tolerance(const process::Environment& variables) {
  const std::string_view value =
      process::look_up(variables, "OMPI_MCA_mpi_ft_enable").value_or("0");
  return starts_with_any(value, {"1", "t", "T", "y", "Y", "enabled"});
}

process::Environment hydra_variables(const RankPlace& place) {
  return {concat("MPI_LOCALRANKID=", place.local_rank),
          concat("MPI_LOCALNRANKS=", place.local_size)};
}

process::Environment open_mpi_variables(const RankPlace& place) {
  return {concat("OMPI_COMM_WORLD_RANK=", place.rank), concat("OMPI_COMM_WORLD_SIZE=", place.size),
          concat("OMPI_COMM_WORLD_LOCAL_RANK=", place.local_rank),
          concat("OMPI_COMM_WORLD_NODE_RANK=", place.node_rank),
          concat("OMPI_COMM_WORLD_LOCAL_SIZE=", place.local_size)};
}

process::Environment open_mpi_program_variables(const std::vector<Program>& programs, int appnum,
                                                const std::string& directory) {
  std::string firsts;
  std::string counts;
  int size = 0;
  for (const Program& program : programs) {
    append(firsts, size == 0 ? "" : " ", size);
    append(counts, size == 0 ? "" : " ", program.count);
    size += program.count;
  }
  const std::vector<std::string>& argv = programs.at(appnum).argv;
  std::string arguments;
  for (std::size_t i = 1; i < argv.size(); ++i) append(arguments, i == 1 ? "" : " ", argv[i]);
  process::Environment variables = {
      "OMPI_COMMAND=" + argv.front().substr(argv.front().rfind('/') + 1),
      concat("OMPI_MCA_orte_ess_num_procs=", size),
      "OMPI_MCA_initial_wdir=" + directory,
      concat("OMPI_NUM_APP_CTX=", programs.size()),
      "OMPI_FIRST_RANKS=" + firsts,
      "OMPI_APP_CTX_NUM_PROCS=" + counts};
  if (argv.size() > 1) variables.push_back("OMPI_ARGV=" + arguments);
  // An MPI_Info holds no longer value, and exec has a limit too.
  constexpr std::size_t longest = 4096;
  std::erase_if(variables, [](const std::string& each) { return each.size() > longest; });
  return variables;
}

}  // namespace upmi::mpi
