// A job as the user asked for it, and as every host is told to run it.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "libupmi/base/duration.hpp"
#include "server/job/errors.hpp"
#include "server/job/placement.hpp"

namespace upmi {

struct Program {
  int count = 0;  // 0: one rank for each slot that the other programs leave.
  std::vector<std::string> argv;
  std::string directory;                 // Empty: the launcher's.
  std::vector<std::string> environment;  // NAME=VALUE, over the launcher's; a later one wins.
  // Only a spawn has these.
  std::string search_path;  // Folders to find the program in before any other, joined by ":".
  std::string hosts;        // "a,b:2". Empty: wherever slots are free.

  auto fields() { return std::tie(count, argv, directory, environment, search_path, hosts); }
};

enum class PmiOffer : std::uint8_t { automatic, pmi, pmix, both, none, last = none };
constexpr bool offers_pmi(PmiOffer offer) {
  return offer == PmiOffer::pmi || offer == PmiOffer::both;
}
constexpr bool offers_pmix(PmiOffer offer) {
  return offer == PmiOffer::pmix || offer == PmiOffer::both;
}

enum class Binding : std::uint8_t { none, core, package, numa, last = numa };

// What the engine needs to judge a job.
struct Rules {
  bool keep_going = false;
  std::optional<Duration> timeout;
  std::optional<Duration> barrier_timeout;
  std::optional<Duration> notice_after = std::chrono::seconds{10};
  Duration kill_after = std::chrono::seconds{5};
  Duration grace{};  // Between the SIGTERM and the SIGKILL of a verdict. Zero: no SIGTERM.

  auto fields() {
    return std::tie(keep_going, timeout, barrier_timeout, notice_after, kill_after, grace);
  }
};

struct PortRange {
  int low = 0;  // 0: any port.
  int high = 0;

  auto fields() { return std::tie(low, high); }
};

// Where the user wants TCP to go.
struct Network {
  std::string interface;  // A name or a CIDR.
  PortRange ports;

  auto fields() { return std::tie(interface, ports); }
};

struct JobSpec {
  std::vector<Program> programs;
  Layout layout;
  Rules rules;
  PmiOffer pmi = PmiOffer::automatic;
  Binding binding = Binding::none;
  Network network;
  bool label = false;
  bool trace = false;
  std::optional<int> stdin_rank = 0;
  std::string output_directory;  // Empty: relay the output.
  std::string report_path;       // Empty: no report.
  int universe = 0;              // 0: the slots.
  std::string memory_kinds;      // For MPI's mpi_memory_alloc_kinds.

  auto fields() {
    return std::tie(programs, layout, rules, pmi, binding, network, label, trace, stdin_rank,
                    output_directory, report_path, universe, memory_kinds);
  }
};

// Gives every program its count, and places the ranks (see place()). Throws UsageError.
Placement place_ranks(JobSpec& spec, std::span<const int> slots, int first_host = 0);

// The index of the program that `rank` runs, once every program has its count.
int appnum_of(std::span<const Program> programs, int rank);

// MPI libraries name shared memory after the job, so no two on a host may be alike. libupmi
// knows our PMIx server by the name's "upmi-".
std::string fresh_job_name();

struct Terminal {
  int rows = 0;
  int columns = 0;

  auto fields() { return std::tie(rows, columns); }
};

// Everything that is decided once, by the root, and then holds on all hosts.
struct Job {
  JobSpec spec;
  Placement placement;
  std::string name;
  int universe = 0;  // MPI_UNIVERSE_SIZE, unless the job is larger.
  // By host number, and empty for a host that can have no ranks. Only PMIx needs them.
  std::vector<std::string> host_names;
  std::string transport_key;  // Open MPI's networks tell jobs apart by it.
  // The launcher's own streams, if they are terminals.
  std::optional<Terminal> out_terminal;
  std::optional<Terminal> err_terminal;
  // Inside a Slurm job: those of Slurm's variables about tasks that are the same for all ranks.
  std::vector<std::string> slurm_variables;
  // By host number. Only the root needs these, for its report and to place spawned ranks, so they
  // do not travel.
  std::vector<std::string> host_labels;  // As the user calls the hosts.
  std::vector<std::string> machine_names;
  std::vector<int> slots;
  static constexpr std::size_t local_fields = 3;

  auto fields() {
    return std::tie(spec, placement, name, universe, host_names, transport_key, out_terminal,
                    err_terminal, slurm_variables);
  }
};

}  // namespace upmi
