#include "server/mpi/variables.hpp"

#include <glob.h>

#include <memory>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/net/interfaces.hpp"

namespace upmi::mpi {
namespace {

// Brokers that share a machine also share its name.
int ranks_on_this_machine(const Job& job, int host) {
  if (job.host_names.empty()) return job.placement.count_on(host);
  int ranks = 0;
  for (int other = 0; other < std::ssize(job.host_names); ++other) {
    if (job.host_names[other] == job.host_names.at(host)) ranks += job.placement.count_on(other);
  }
  return ranks;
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

}  // namespace

Crowding crowding_of(const Job& job, int host) {
  const int ranks = ranks_on_this_machine(job, host);
  return {.oversubscribed = ranks > usable_cpus(), .holds_whole_job = ranks == job.placement.size};
}

process::Environment settings_for_pmi() {
  // MPICH 5 would wait for its host's ranks in shared memory, where we cannot see it.
  return {"MPIR_CVAR_INIT_SKIP_PMI_BARRIER=0"};
}

process::Environment settings_for_pmix(PmiOffer offer, const Crowding& crowding,
                                       const std::string& scratch) {
  process::Environment settings = {
      // Without this, Open MPI 4 ignores the server and runs each rank as a job of its own.
      "OMPI_MCA_schizo=ompi",
      // Binding is ours to do, or to leave. Open MPI 4 would read the topology to see about it.
      "OMPI_MCA_orte_bound_at_launch=1",
      // There the segments of two brokers on one machine cannot collide, and none is left behind.
      "OMPI_MCA_btl_vader_backing_directory=" + scratch,
      "OMPI_MCA_osc_sm_backing_directory=" + scratch,
      "OMPI_MCA_osc_rdma_backing_directory=" + scratch,
      // This is how our PMIx server checks its clients.
      "PMIX_MCA_psec=native",
  };
  // MPICH 5 refuses to choose between PMI and PMIx.
  if (offers_pmi(offer)) settings.emplace_back("MPIR_CVAR_PMI_VERSION=1");
  // Ranks then yield while they wait, and do not spin through each other's time.
  if (crowding.oversubscribed) settings.emplace_back("OMPI_MCA_mpi_oversubscribe=1");
  // Open MPI avoids loopback, but a job on one machine needs no more, and may have no more.
  if (crowding.holds_whole_job) settings.emplace_back("OMPI_MCA_btl_tcp_if_include=lo");
  return settings;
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

bool is_chosen(std::string_view setting, const process::Environment& chosen) {
  constexpr std::pair<std::string_view, std::string_view> rivals[] = {
      {"OMPI_MCA_btl_tcp_if_include", "OMPI_MCA_btl_tcp_if_exclude"},
      {"MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE", "MPIR_CVAR_CH3_INTERFACE_HOSTNAME"},
      {"MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE", "MPICH_NETWORK_IFACE"}};
  for (const auto& [name, rival] : rivals) {
    if (name == setting && process::look_up(chosen, rival)) return true;
  }
  return process::look_up(chosen, setting).has_value();
}

process::Environment hydra_variables(const RankPlace& place) {
  return {concat("MPI_LOCALRANKID=", place.local_rank),
          concat("MPI_LOCALNRANKS=", place.local_size)};
}

process::Environment open_mpi_variables(const RankPlace& place) {
  return {concat("OMPI_COMM_WORLD_RANK=", place.rank), concat("OMPI_COMM_WORLD_SIZE=", place.size),
          concat("OMPI_COMM_WORLD_LOCAL_RANK=", place.local_rank),
          concat("OMPI_COMM_WORLD_NODE_RANK=", place.local_rank),
          concat("OMPI_COMM_WORLD_LOCAL_SIZE=", place.local_size)};
}

// Open MPI leaves it to a terminal to make stdio write line by line. Without one, a job would show
// no progress, and lose its output when killed.
bool wants_terminals(const Job& job) { return job.spec.pmi == PmiOffer::pmix; }

}  // namespace upmi::mpi
