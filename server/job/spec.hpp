// A job as the user asked for it, and as every host is told to run it.
#pragma once

#include <algorithm>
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
#include "server/job/wishes.hpp"

namespace upmi {

struct Program {
  int count = 0;  // 0: one rank for each slot that the other programs leave.
  std::vector<std::string> argv;
  std::string directory;                 // Empty: the launcher's.
  std::vector<std::string> environment;  // NAME=VALUE, over the launcher's; a later one wins.
  std::string search_path;  // Folders to find the program in before any other, joined by ":".
  std::string hosts;        // A spawn's: "a,b:2". Empty: wherever slots are free.
  std::vector<HostChoice> own_hosts;  // A launch's. Either every program has some, or none has.
  Wishes wishes;
  bool is_launcher = false;  // Its own ranks would inherit what is meant for an MPI library.
  // Only on a terminal would it write line by line, and so lose no output in a crash.
  bool wants_terminal = true;
  bool links_mpi = false;  // Then any other MPI program among its processes is a child, not a rank.
  bool is_solitary = false;  // Its files show that it uses no MPI, PMI or PyTorch. Only for limits.
  std::string place;         // "FILE:LINE: " for errors, if a file of programs names the program.
};

enum class PmiOffer : std::uint8_t { automatic, pmi, pmix, both, none, last = none };
constexpr bool offers_pmi(PmiOffer offer) {
  return offer == PmiOffer::pmi || offer == PmiOffer::both;
}
constexpr bool offers_pmix(PmiOffer offer) {
  return offer == PmiOffer::pmix || offer == PmiOffer::both;
}

// Slurm, Kubernetes and torchrun all give this long between SIGTERM and SIGKILL.
constexpr std::chrono::seconds default_kill_after{30};

// What the engine needs to judge a job.
struct Rules {
  bool keep_going = false;
  bool ulfm = false;  // Open MPI is told of each rank that dies, and goes on without that rank.
  std::optional<Duration> timeout;
  std::optional<Duration> barrier_timeout;
  std::optional<Duration> deadlock_timeout;
  std::optional<Duration> wait_timeout;
  std::optional<Duration> silence_timeout;
  std::optional<Duration> notice_after = std::chrono::seconds{10};
  std::optional<Duration> deadlock_notice_after = std::chrono::minutes{1};
  std::optional<Duration> kill_after = default_kill_after;  // Empty: the scheduler kills.
  Duration grace{};  // Between the SIGTERM and the SIGKILL of a verdict. Zero: no SIGTERM.
  // After a failure that does not end the job, and for background jobs after a success.
  std::optional<Duration> exit_timeout;
  bool in_scheduler_job = false;
  // Each is true if an option has set that limit. A site's variable is meant for all kinds of jobs.
  bool asks_deadlock_timeout = false;
  bool asks_wait_timeout = false;

  // How long ranks have to exit after a SIGTERM that was passed on to them.
  std::optional<Duration> time_after_sigterm() const {
    return kill_after ? std::max(*kill_after, grace) : kill_after;
  }
};

struct PortRange {
  int low = 0;  // 0: any port.
  int high = 0;
};

// Where the user wants TCP to go.
struct Network {
  std::string interface;  // A name or a CIDR.
  PortRange ports;
};

// Patterns are as in server/output/pattern.hpp.
struct OutputOptions {
  std::string label;      // The pattern that starts each line.
  bool merged = false;    // Standard error goes wherever standard output does.
  std::string directory;  // The ranks write to files in it by themselves.
  // Patterns for files that take the place of the launcher's streams, or that get a copy.
  std::string out_file;
  std::string err_file;
  bool files_are_copies = false;
  bool no_terminals = false;  // Even a program that wants one gets a pipe or its file.
};

// When a failed job is started again, and which hosts may run it.
struct Recovery {
  int max_restarts = 0;
  std::vector<int> final_statuses;  // A job that fails with one of these is not restarted.
  Duration restart_interval = std::chrono::seconds{1};  // For attempts that keep failing at once.
  std::string health_check;                             // A shell command. Empty: no check.
  Duration health_timeout = std::chrono::minutes{1};

  // Whether a spare host can come to take the place of another host.
  bool uses_spares() const { return max_restarts > 0 || !health_check.empty(); }
};

// As JobSpec::stdin_rank: each rank gets a copy of standard input.
constexpr int every_rank = -1;

struct JobSpec {
  std::vector<Program> programs;
  Layout layout;
  Rules rules;
  Recovery recovery;
  PmiOffer pmi = PmiOffer::automatic;
  Network network;
  OutputOptions output;
  bool trace = false;
  bool trace_crashes = false;
  bool report_bindings = false;
  bool torch = false;
  std::optional<int> stdin_rank = 0;
  std::string report_path;               // Empty: no report.
  std::vector<std::string> named_files;  // By options: of hosts, ranks, programs, the report.
  int universe = 0;                      // 0: the slots.
  std::string memory_kinds;              // For MPI's mpi_memory_alloc_kinds.
  // The only variables of the launcher's own that cross a login, if not all do.
  std::optional<std::vector<std::string>> exported;
};

// Those of that host's ranks that get standard input.
std::vector<int> input_ranks(const JobSpec& spec, const Placement& placement, int host);

// The index of the program that `rank` runs, once every program has its count.
int appnum_of(std::span<const Program> programs, int rank);

// MPI libraries name shared memory after the job, so no two on a host may be alike. libupmi
// knows our PMIx server by the name's "upmi-".
std::string fresh_job_name();

struct Terminal {
  int rows = 0;
  int columns = 0;
};

// The launcher's standard input, for a broker on the same host to open through /proc. A relay would
// read ahead, and take input that is meant for the script's later commands.
struct SharedInput {
  int pid = 0;
  std::int64_t offset = 0;
};

// Where rank 0 of a PyTorch job opens its store.
struct Rendezvous {
  std::string address;
  int port = 0;
  std::string run_id;  // The same in all attempts, since scripts name their checkpoints after it.
};

// Everything that the root decides for one attempt, and that then holds on all hosts.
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
  Rendezvous rendezvous;  // Only with --torch.
  std::optional<SharedInput> shared_input;
  // No rank inherits standard input: several ranks read it, or it must be kept for a restart.
  bool copies_input = false;
  int restart_count = 0;
  Duration elapsed{};  // The job's time before this attempt. The engines' clocks go on from there.
  // By host number. Only the root needs these, for its report and to place spawned ranks, so they
  // do not travel.
  std::vector<std::string> host_labels;  // As the user calls the hosts.
  std::vector<std::string> machine_names;
  std::vector<int> slots;

  auto fields() {
    return std::tie(spec, placement, name, universe, host_names, transport_key, out_terminal,
                    err_terminal, slurm_variables, rendezvous, shared_input, copies_input,
                    restart_count, elapsed);
  }
};

// Gives the job a name and a transport key that no other job or attempt has.
void give_fresh_keys(Job& job);

}  // namespace upmi
