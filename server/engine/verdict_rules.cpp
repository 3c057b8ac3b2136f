#include "server/engine/verdict_rules.hpp"

#include <algorithm>
#include <csignal>

#include "libupmi/base/text.hpp"
#include "server/engine/limits.hpp"

namespace upmi::engine::rules {
namespace {

// A rank that loses a peer aborts, exits, or dies of SIGPIPE or SIGABRT. It seldom crashes.
bool is_crash(const Exit& exit) {
  return exit.signal != 0 && exit.signal != SIGPIPE && exit.signal != SIGABRT;
}

// The process that was started hides the end of the program inside it.
bool hides_an_end(const Process& process) {
  return process.wrapped && process.unfinalized() && process.exit && process.exit->status() == 0;
}

// Its peers use it without PMI, and nothing else would tell them. A plain exit is the program's own
// decision, which may be how it reports its result.
bool crashed_in_runtime(const Process& process) {
  if (!process.in_runtime || !process.exit) return false;
  const int signal = process.fatal_signal(*process.exit).signal;
  return process.exit->signal != 0 || signal == SIGKILL || is_crash_signal(signal);
}

// Whether exiting 0 without finalizing is a failure. A lone rank keeps nobody waiting, but the
// status 0 of its wrapper may hide a crash.
bool must_finalize(const Roster& roster, const Process& process) {
  const auto is_company = [](const auto& each) {
    return each.first == 0 ? each.second.size() > 1 : !each.second.disowned;
  };
  return !roster.policy.keep_going &&
         (process.wrapped || std::ranges::any_of(roster.namespaces, is_company));
}

constexpr std::string_view wrapper_advice =
    "; the wrapper exited with status 0, so have it exec the program or pass its status on";

std::string without(const BarrierId& barrier) {
  if (barrier.kind == WaitKind::read) return " without committing the data that another rank reads";
  if (barrier.kind == WaitKind::lookup) return " while other ranks were connecting to it";
  return " without entering " + describe(barrier);
}

// Says how a rank left PMI: by finalizing, by exiting, or by closing its connection.
Cause desertion(const Roster& roster, const Process& process, const Finding& finding,
                const Cause& trigger) {
  const bool exited = process.exit && !died_of_kill(process, finding);
  const int status = exited ? process.exit->status() : 0;
  const bool awaited = is_deserter(process, trigger);
  const Protocol protocol = awaited ? trigger.barrier->protocol : Protocol::pmi;
  const std::uint32_t generation = awaited ? trigger.barrier->generation : 0;
  const bool joined = process.has_joined(protocol, generation);
  // It never came to the barrier's generation, but was done with the one before.
  const bool earlier = awaited && !joined && generation > 0 && process.finalized();
  const bool finalized =
      earlier || (awaited && joined && process.active_in(protocol, generation) == nullptr);
  const bool hidden = exited && !finalized && hides_an_end(process);

  std::string what = finalized ? "finalized" : "";
  if (hidden) {
    what = "died inside its wrapper";
  } else if (exited && (status != 0 || !finalized || earlier)) {
    append(what, finalized ? " and " : "", describe(*process.exit));
  } else if (!finalized || earlier) {
    append(what, finalized ? " and " : "",
           process.wrapped && !finalized ? "died inside its wrapper or " : "",
           "closed its PMI connection");
  }
  what += awaited ? without(*trigger.barrier) : " without finalizing";
  if (hidden) what += wrapper_advice;
  const CauseKind kind = status != 0 && !finalized ? CauseKind::failed : CauseKind::deserted;
  Cause cause = roster.accuse(process, kind, status != 0 ? status : 1, what);
  if (awaited) cause.barrier = trigger.barrier;
  return cause;
}

// A wrapper may hide the status, or live on until it is killed. The signal then stands in for it.
Cause core_dump(const Roster& roster, const Process& process, int signal, bool is_held) {
  int status = 1;
  std::string what = "died inside its wrapper";
  if (process.exit && process.exit->status() != 0 && process.exit->signal != SIGKILL) {
    status = process.exit->status();
    what = describe(*process.exit);
  } else if (signal != 0) {
    const Exit hidden{0, signal};
    status = hidden.status();
    what = describe(hidden);
  }
  return roster.accuse(process, CauseKind::failed, status,
                       is_held ? what : what + ", and dumped core");
}

}  // namespace

//   The rank                       and exits with   Cause
//   has finalized                  0                none
//   has finalized libupmi          a signal         failed
//   has finalized                  another status   failed_after_finalize
//   has not                        another status   failed
//   is spawned, never initialised  0                deserted
//   is spawned, did not finalize   0                unfinalized
//   did not finalize               0                unfinalized, if must_finalize()
//   never initialised              0                none
//
// "Spawned" means here that its parent waits for it outside PMI. A rank that ran a job of its own
// and then fails after finalizing gives own_verdict.
std::optional<Cause> judge_exit(const Roster& roster, const Process& process) {
  if (!process.exit) return std::nullopt;
  const int status = process.exit->status();
  const std::string what = describe(*process.exit);
  if (process.finalized()) {
    if (status == 0) return std::nullopt;
    if (process.gives_own_verdict && process.exit->signal == 0) {
      return roster.accuse(process, CauseKind::own_verdict, status, what);
    }
    const CauseKind kind =
        crashed_in_runtime(process) ? CauseKind::failed : CauseKind::failed_after_finalize;
    return roster.accuse(process, kind, status, what + " after finalizing");
  }
  if (status != 0) return roster.accuse(process, CauseKind::failed, status, what);
  if (process.awaited && !process.init_at) {
    return roster.accuse(
        process, CauseKind::deserted, 1,
        what + " without initialising, while the rank that spawned it waits for it");
  }
  if (process.awaited && process.unfinalized()) {
    return roster.accuse(
        process, CauseKind::unfinalized, 1,
        what + " without finalizing, while the rank that spawned it may wait for it");
  }
  if (!process.unfinalized() || !must_finalize(roster, process)) return std::nullopt;
  if (hides_an_end(process)) {
    return roster.accuse(process, CauseKind::unfinalized, 1,
                         concat("died inside its wrapper without finalizing", wrapper_advice));
  }
  return roster.accuse(process, CauseKind::unfinalized, 1,
                       what + " without finalizing; if that is intended, use --keep-going");
}

std::optional<Cause> judge_exit_after(int signal, const Roster& roster, const Process& process) {
  const Exit exit = process.exit.value_or(Exit{});
  const bool is_own = exit.status() != 0 && exit.status() != signal_status_base + signal &&
                      (exit.signal == 0 || is_crash_signal(exit.signal));
  if (!is_own) return std::nullopt;
  return roster.accuse(process, CauseKind::failed, exit.status(), describe(exit));
}

std::optional<Fault> judge_casualty(const Roster& roster, const Process& process) {
  if (!roster.has_ulfm || !process.exit) return std::nullopt;
  const Exit& exit = *process.exit;
  const bool is_ending = roster.ending_signal != 0 || roster.is_frozen;
  const auto fault = [&](std::string_view what, int status) {
    return Fault{exit.signal != 0 ? Fact::casualty_crashed : Fact::casualty_exited,
                 roster.accuse(process, CauseKind::failed, status, what)};
  };
  if (!process.is_casualty) {
    if (!process.finalized() || exit.signal == 0 || is_ending) return std::nullopt;
    return fault(describe(exit) + " after finalizing", exit.status());
  }
  // A scheduler's signal can reach the ranks before it reaches upmi.
  if (roster.ending_signal != 0 && is_end_by_signal(exit)) return std::nullopt;
  // A wrapper that has outlived its program may since have been killed by upmi.
  if (hides_an_end(process) || (process.wrapped && is_ending && exit.signal != 0)) {
    return fault("died inside its wrapper", exit.status());
  }
  if (exit.status() == 0) return fault(describe(exit) + " without finalizing", 0);
  return fault(describe(exit), exit.status());
}

bool has_survived(const Process& process) {
  if (!process.exit || process.disowned) return false;
  return process.finalized() || (process.exit->signal == 0 && !hides_an_end(process));
}

Fact fact_of_exit(const Roster& roster, const Process& process, const Cause& failure) {
  if (failure.kind == CauseKind::own_verdict) return Fact::inner_job_ended;
  if (failure.kind == CauseKind::failed_after_finalize) return Fact::rank_failed_after_finalize;
  if (roster.has_ulfm) return Fact::rank_failed_unnoticed;
  const bool crashed = is_sudden_death(failure.status);
  if (process.awaited) return crashed ? Fact::awaited_rank_crashed : Fact::rank_deserted;
  return crashed ? Fact::rank_crashed : Fact::rank_exited;
}

Cause judge_abort(const Roster& roster, const Process& process, std::optional<long long> code,
                  std::string_view message) {
  // A status has eight bits, and a code such as 256 must not pass for a success.
  int status = code ? static_cast<int>(*code & 0xff) : 1;
  if (status == 0 && code != 0) status = 1;
  std::string what = code ? concat("aborted with code ", *code) : "aborted";
  if (!message.empty()) append(what, ": ", printable(message, limits::value));
  return roster.accuse(process, CauseKind::aborted, status, what);
}

// The deserter's host knows how it left, and puts better words into its summary.
Cause judge_wait(const BarrierId& barrier, const RankId& deserter) {
  return {CauseKind::deserted,
          1,
          concat(describe(deserter), " left", without(barrier)),
          "",
          deserter,
          barrier};
}

Cause judge_standstill(const Roster& roster, const Process& process, const BarrierId& wait) {
  return roster.accuse(
      process, CauseKind::starved, 1,
      concat("waits in ", describe(wait), ", and every other rank is gone or waiting too",
             wait.is_whole()
                 ? ", some in another library's barrier; every rank must initialise and call "
                   "MPI and its clients of libupmi in the same order"
                 : ""));
}

bool concerns_a_rank(const Cause& cause) {
  if (cause.kind == CauseKind::failed_after_finalize) return false;
  return is_failure_of_rank(cause.kind) || cause.kind == CauseKind::starved;
}

bool is_deserter(const Process& process, const Cause& trigger) {
  return trigger.kind == CauseKind::deserted && trigger.barrier && trigger.rank == process.id;
}

bool died_of_kill(const Process& process, const Finding& finding) {
  return finding.killed && (finding.terminated || !process.exit || process.exit->signal == SIGKILL);
}

std::optional<Suspect> suspect(const Roster& roster, const Process& process, const Finding& finding,
                               const Cause& trigger) {
  using Standing = Suspect::Standing;
  const bool seen_first = trigger.rank == process.id;
  const Standing standing = finding.gone || finding.left ? Standing::gone : Standing::present;
  if (finding.complained) return Suspect{*process.complaint, standing, seen_first};
  // A rank that was still at work is innocent, whatever it did after the freeze.
  if (standing == Standing::present || process.disowned) return std::nullopt;
  // The job has outlived a casualty, unless it ends for want of that very rank.
  if (process.is_casualty) {
    if (!is_deserter(process, trigger)) return std::nullopt;
    return Suspect{desertion(roster, process, finding, trigger), standing, seen_first};
  }

  if (finding.core_signal && (!process.finalized() || process.in_runtime)) {
    const Cause cause = core_dump(roster, process, *finding.core_signal, finding.is_held);
    const bool aborted =
        *finding.core_signal == SIGABRT || cause.status == signal_status_base + SIGABRT;
    return Suspect{cause, aborted ? Standing::dumping_after_abort : Standing::dumping_core,
                   seen_first};
  }

  // Its own exit status says the most. Without one, it is blamed for having left.
  const bool own_exit = !died_of_kill(process, finding);
  std::optional<Cause> cause;
  if (own_exit && (!process.finalized() || crashed_in_runtime(process))) {
    cause = judge_exit(roster, process);
  }
  if (!cause && (is_deserter(process, trigger) || (!own_exit && must_finalize(roster, process)))) {
    cause = desertion(roster, process, finding, trigger);
  }
  if (!cause) return std::nullopt;
  const bool crashed = own_exit && finding.gone && process.exit && is_crash(*process.exit);
  return Suspect{*cause, crashed ? Standing::crashed : standing, seen_first};
}

std::optional<Suspect> raiser(const Roster& roster, const Process& process, const Finding& finding,
                              const std::optional<Suspect>& as_suspect) {
  if (!finding.exception || !process.exit) return std::nullopt;
  std::optional<Cause> cause;
  if (as_suspect) {
    cause = as_suspect->cause;
  } else if (died_of_kill(process, finding)) {
    // Its status will never be known.
    cause = roster.accuse(
        process, CauseKind::failed, 0,
        "was the first to raise an exception, and had not exited yet when its peers failed");
  } else if (process.exit->status() != 0) {
    cause =
        roster.accuse(process, CauseKind::failed, process.exit->status(), describe(*process.exit));
  }
  if (!cause) return std::nullopt;
  return Suspect{std::move(*cause), Suspect::Standing::gone, false, finding.exception};
}

std::optional<Suspect> likeliest(const Summary& summary) {
  std::optional<Suspect> suspect = summary.suspect;
  if (!suspect || !suspect->exception) return suspect;
  // Files have coarse times, so a tie says nothing.
  if (std::optional<Suspect> first = summary.first_to_raise;
      first && first->exception && first->exception < suspect->exception &&
      !first->exception->tells_of_lost_peer) {
    if (first->cause.status == 0) first->cause.status = suspect->cause.status;
    return first;
  }
  if (suspect->exception->tells_of_lost_peer) {
    suspect->cause.text +=
        " on losing a peer; to let the rank that failed first print why, give --keep-going";
  }
  return suspect;
}

// Among equals, one host knows whose trouble began first.
bool outranks_on_host(const Suspect& one, const Process& its_process, const Suspect& other,
                      const Process& others_process) {
  return std::pair(one.standing, its_process.first_sign) <
         std::pair(other.standing, others_process.first_sign);
}

// Hosts share no clock, so among equals the one that the judge heard of first is taken.
bool outranks_across_hosts(const Suspect& one, const Suspect& other) {
  return std::pair(one.standing, !one.seen_first) < std::pair(other.standing, !other.seen_first);
}

// The first one counts, but a failure in mid-run replaces one that came after finalizing.
void Evidence::tolerate(const Cause& failure) {
  const bool worse =
      tolerated && tolerated->kind != CauseKind::failed && failure.kind == CauseKind::failed;
  if (!tolerated || worse) tolerated = failure;
}

void Evidence::outlive(const Fault& death) {
  if (!first_casualty) first_casualty = death.cause;
  const bool has_own_status = death.fact == Fact::casualty_exited && death.cause.status != 0;
  if (has_own_status && !first_casualty_with_status) first_casualty_with_status = death.cause;
}

// As under mpirun, a casualty that has died of a signal does not fail the job. But mpirun would
// also report a success if no rank at all was left to do the work.
std::optional<Cause> Evidence::quiet_failure() const {
  if (first_casualty_with_status) return first_casualty_with_status;
  if (tolerated || !first_casualty || any_survived) return tolerated;
  Cause first = *first_casualty;
  first.status = std::max(first.status, 1);
  first.text += ", and no rank has survived";
  return first;
}

// The inquest looks into the ranks' faults, so only the first fault of another kind is kept.
void Evidence::note_while_ending(const Cause& fault) {
  if (mishap || concerns_a_rank(fault) || fault.kind == trigger.kind) return;
  mishap = fault;
  // A host that never answered the freeze was lost before anything was killed.
  mishap_came_first = !all_hosts_froze && fault.kind == CauseKind::host_lost;
}

// The first rule that applies decides.
Cause blame(const Evidence& evidence, const std::optional<Suspect>& suspect) {
  Cause trigger = evidence.trigger;
  const std::optional<Cause>& tolerated = evidence.tolerated;
  const std::optional<Cause>& mishap = evidence.mishap;
  // Ranks that handle a signal tell by their status what is to happen next, such as a requeue.
  // The ranks of a lost host have not answered.
  if (evidence.answer_to_signal && trigger.kind == CauseKind::interrupted &&
      !evidence.any_host_lost) {
    trigger.status = evidence.answer_to_signal->status;
  }

  // 1. Rank 0 has explained this very status already, so a second verdict would only confuse.
  if (const auto& inner = evidence.inner_verdict; inner && inner->status == trigger.status) {
    return *inner;
  }

  // 2. Nothing ended the job. It still fails if a rank did, or if something was lost at the end.
  if (trigger.kind == CauseKind::none)
    return evidence.quiet_failure().value_or(mishap.value_or(trigger));

  // 3. A signal, a timeout, a lost host or a failed start is no consequence of a rank's failure.
  //    Nor is a failure after finalizing, which has had --exit-timeout to show its effects.
  if (!concerns_a_rank(trigger)) return trigger;

  // 4. Ranks fail on losing their peers long before a silent host counts as lost.
  if (mishap && evidence.mishap_came_first) return *mishap;

  // 5. Under --keep-going, the others failed for want of the rank that failed first.
  if (tolerated && tolerated->kind == CauseKind::failed) {
    return trigger.rank == tolerated->rank && trigger.kind == CauseKind::failed ? trigger
                                                                                : *tolerated;
  }

  // 6. A rank that was already gone is likelier than the one that was heard of first. If the
  //    suspect is that same rank, its own host has the better words for it.
  const bool likelier =
      suspect && (suspect->seen_first || suspect->standing != Suspect::Standing::present);
  const Cause& cause = likelier ? suspect->cause : trigger;

  // 7. An abort with code 0 does not make up for an earlier failure.
  return cause.status == 0 ? evidence.first_casualty_with_status.value_or(tolerated.value_or(cause))
                           : cause;
}

std::vector<std::string> other_causes(const Evidence& evidence, const Cause& blamed) {
  std::vector<std::string> lines;
  const auto mention = [&](const Cause& other) {
    if (other.text.empty() || other.text == blamed.text) return;
    if (other.rank && other.rank == blamed.rank) return;
    lines.push_back("also: " + other.text);
  };
  // A desertion is only how the cause was noticed. An abort's message is printed by nobody else.
  if (evidence.trigger.kind != CauseKind::deserted) mention(evidence.trigger);
  // The inquest lists the aborts that follow a signal.
  if (const auto& answer = evidence.answer_to_signal;
      answer && answer->kind == CauseKind::failed && blamed.kind == CauseKind::interrupted) {
    lines.push_back(answer->text);
  }
  if (evidence.tolerated) mention(*evidence.tolerated);
  if (evidence.mishap) mention(*evidence.mishap);
  return lines;
}

}  // namespace upmi::engine::rules
