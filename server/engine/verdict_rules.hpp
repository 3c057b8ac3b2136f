// The rules of the verdict: what counts as a fault, and who takes the blame when there are several.
//
// These functions only decide. The tracker, the inquest, the reducer and JobEnding collect the
// facts, and act on the answers.
#pragma once

#include <optional>
#include <string_view>

#include "server/engine/roster.hpp"

namespace upmi::engine::rules {

// --- What is a fault.

// Why this process's exit is a failure, if it is one.
std::optional<Cause> judge_exit(const Roster& roster, const Process& process);

// The same for a process that was asked to end with `signal`. To die of that signal is no failure.
std::optional<Cause> judge_exit_after(int signal, const Roster& roster, const Process& process);

// Under ULFM, the fault of a casualty that has exited, or of a rank that has died of a signal after
// finalizing. It takes the place of the two above.
std::optional<Fault> judge_casualty(const Roster& roster, const Process& process);

// Whether the process has finalized, or its program has exited by itself.
bool has_survived(const Process& process);

// The row of ending.hpp's table for a failure that judge_exit() has found.
Fact fact_of_exit(const Roster& roster, const Process& process, const Cause& failure);

// The cause for an abort. An abort with no code has the status 1.
Cause judge_abort(const Roster& roster, const Process& process, std::optional<long long> code,
                  std::string_view message);

// A living rank waits for a rank that has left.
Cause judge_wait(const BarrierId& barrier, const RankId& deserter);

// This process waits, and so do all others.
Cause judge_standstill(const Roster& roster, const Process& process, const BarrierId& wait);

// --- The order of blame.
//
// One failure causes others: a rank that loses a peer aborts or exits, and that news may reach the
// judge first. So blame is given once all ranks are gone. The suspects are the ranks that had
// failed before the freeze, and they rank in this order:
//
//   1. One that had crashed and was dumping core. That takes long, so it likely began first.
//   2. One that had crashed. Losing a peer seldom makes a rank do that.
//   3. One that was dumping core after SIGABRT, which losing a peer can cause.
//   4. One that had exited, or left PMI.
//   5. One that had aborted through PMI, and still ran.
//
// Among equals the first is taken. blame() lists the causes that outrank every suspect.
//
// A Python program may take seconds from an exception to its exit, and loses its peers meanwhile.
// So a suspect that has recorded an exception yields to the rank that recorded the first. An
// exception that only tells of a lost peer comes after all others.

// How one process stood when its host froze.
struct Finding {
  bool gone = false;        // Exited or exiting.
  bool left = false;        // Has just dropped out of PMI, or is the deserter.
  bool complained = false;  // Aborted or broke the protocol.
  bool terminated = false;  // Was sent the SIGTERM of --grace afterwards.
  bool outlived_grace = false;
  bool killed = false;  // Was sent SIGTERM or SIGKILL afterwards.
  std::optional<BarrierId> waiting_in;
  // It, or a program inside it, was dumping core for this signal, or for an unknown one if 0.
  // That counts as gone.
  std::optional<int> core_signal;
  bool is_held = false;  // It was not dumping core, but upmi was reading the stack of its crash.
  std::optional<RecordedException> exception;
};

// Whether a rank is at fault, so that the inquest may find a likelier one.
bool concerns_a_rank(const Cause& cause);
// Whether `trigger` ended the job because this process left others waiting.
bool is_deserter(const Process& process, const Cause& trigger);
// Whether its exit is upmi's doing, and so says nothing about the job.
bool died_of_kill(const Process& process, const Finding& finding);

// For each process: had it failed by itself before the freeze?
std::optional<Suspect> suspect(const Roster& roster, const Process& process, const Finding& finding,
                               const Cause& trigger);

// Had it recorded an exception, and not gone on to succeed? `as_suspect` is what suspect() said.
std::optional<Suspect> raiser(const Roster& roster, const Process& process, const Finding& finding,
                              const std::optional<Suspect>& as_suspect);

// On each host and then up the tree: keep the likelier of two suspects.
bool outranks_on_host(const Suspect& one, const Process& its_process, const Suspect& other,
                      const Process& others_process);
bool outranks_across_hosts(const Suspect& one, const Suspect& other);

// What the judge has heard while the job ran and ended.
struct Evidence {
  Cause trigger;                       // Why the job was ended. None, if all ranks just exited.
  std::optional<Cause> tolerated;      // The first failure that did not end the job.
  std::optional<Cause> inner_verdict;  // Rank 0 ran a job of its own, and has told its verdict.
  std::optional<Cause> mishap;         // A host or the output was lost while the job was ending.
  bool mishap_came_first = false;
  bool ranks_succeeded = false;
  bool all_hosts_froze = false;
  bool any_host_lost = false;             // Or dropped, for being held up.
  std::optional<Cause> answer_to_signal;  // The first rank's failure after a signal that ends it.
  Whereabouts where;                      // After a time limit.
  // Under ULFM. The job has outlived these ranks, so they take no blame for a later failure.
  std::optional<Cause> first_casualty;
  std::optional<Cause> first_casualty_with_status;  // One that has exited, and not with 0.
  bool any_survived = false;

  void tolerate(const Cause& failure);
  void outlive(const Fault& death);
  // Why the job fails even if nothing ends it.
  std::optional<Cause> quiet_failure() const;
  void note_while_ending(const Cause& fault);
};

// The likeliest suspect of all that a summary covers.
std::optional<Suspect> likeliest(const Summary& summary);

// By the judge: the cause of the verdict. `suspect` is the likeliest of the whole job.
Cause blame(const Evidence& evidence, const std::optional<Suspect>& suspect);

// What else went wrong, a line for each, leaving out what `blamed` already says.
std::vector<std::string> other_causes(const Evidence& evidence, const Cause& blamed);

}  // namespace upmi::engine::rules
