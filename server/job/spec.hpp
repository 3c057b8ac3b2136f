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

  auto fields() { return std::tie(count, argv, directory, environment); }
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

  auto fields() {
    return std::tie(programs, layout, rules, pmi, binding, network, label, trace, stdin_rank,
                    output_directory, report_path);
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
  std::vector<std::string> host_names;  // By host number; filled in only if PMIx is offered.
  // The launcher's own streams, if they are terminals.
  std::optional<Terminal> out_terminal;
  std::optional<Terminal> err_terminal;
  // Inside a Slurm job: those of Slurm's variables about tasks that are the same for all ranks.
  std::vector<std::string> slurm_variables;
  // As the user calls the hosts. Only the root's report needs them, so they do not travel.
  std::vector<std::string> host_labels;
  static constexpr std::size_t local_fields = 1;

  auto fields() {
    return std::tie(spec, placement, name, host_names, out_terminal, err_terminal, slurm_variables);
  }
};

}  // namespace upmi
