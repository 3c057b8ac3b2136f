#include "server/engine/inquest.hpp"

#include <algorithm>
#include <csignal>

#include "libupmi/base/text.hpp"
#include "server/engine/limits.hpp"
#include "server/engine/reducer.hpp"

namespace upmi::engine {
namespace {

// A rank that loses a peer aborts, exits, or dies of one of these; it seldom crashes.
bool is_crash(const Exit& exit) {
  return exit.signal != 0 && exit.signal != SIGPIPE && exit.signal != SIGABRT;
}

bool died_of_kill(const Process& process) {
  return !process.exit || process.exit->signal == SIGKILL;
}

}  // namespace

void Inquest::note_dying(ProcessId id) {
  findings_.resize(roster_.processes.size());
  findings_[id].gone = true;
  roster_.note_sign(roster_.processes[id]);
}

// A spawn that fails after the freeze takes its processes off the roster again.
std::size_t Inquest::examined() const {
  return std::min(findings_.size(), roster_.processes.size());
}

bool Inquest::is_deserter(const Process& process) const {
  return trigger_.kind == CauseKind::deserted && trigger_.barrier && trigger_.rank == process.id;
}

void Inquest::freeze(Time now) {
  if (std::exchange(frozen_, true)) return;
  findings_.resize(roster_.processes.size());
  auto finding = findings_.begin();
  for (Process& process : roster_.processes) {
    // One that only finalized has shown no sign, and comes after all that have.
    if (is_deserter(process)) roster_.note_sign(process);
    const bool just_disconnected = process.unfinalized() && process.disconnected_at &&
                                   now - *process.disconnected_at <= limits::exit_grace;
    finding->gone |= process.exit.has_value();
    finding->left = just_disconnected || is_deserter(process);
    finding->complained = process.complaint != nullptr;
    for (const Protocol protocol : protocols) {
      if (process.on(protocol).blocked()) finding->waiting_in = process.current_barrier(protocol);
    }
    ++finding;
  }
  if (trigger_.kind == CauseKind::timeout && trigger_.barrier) {
    absent_ = roster_.absent_from(*trigger_.barrier, nullptr).ranks;
  }
}

std::vector<ProcessId> Inquest::worth_sparing() const {
  std::vector<ProcessId> spared;
  for (std::size_t id = 0; id < examined(); ++id) {
    const Finding& finding = findings_[id];
    if (finding.left && !finding.gone && !finding.complained && roster_.processes[id].running()) {
      spared.push_back(static_cast<ProcessId>(id));
    }
  }
  return spared;
}

void Inquest::note_killed(const std::vector<ProcessId>& spared) {
  for (std::size_t id = 0; id < examined(); ++id) {
    if (roster_.processes[id].running() && !findings_[id].gone &&
        !std::binary_search(spared.begin(), spared.end(), static_cast<ProcessId>(id))) {
      findings_[id].killed = true;
    }
  }
}

Cause Inquest::desertion(const Process& process, const Finding& finding) const {
  const bool exited = process.exit && !(finding.killed && died_of_kill(process));
  const int status = exited ? process.exit->status() : 0;
  const bool awaited = is_deserter(process);
  const Session& session = process.on(awaited ? trigger_.barrier->protocol : Protocol::pmi);
  const bool finalized = awaited && (session.generation > trigger_.barrier->generation ||
                                     session.state == Session::State::finalized);
  const bool earlier = finalized && session.generation < trigger_.barrier->generation;

  std::string what = finalized ? "finalized" : "";
  if (exited && (status != 0 || !finalized || earlier)) {
    append(what, finalized ? " and " : "", describe(*process.exit));
  } else if (!finalized || earlier) {
    append(what, finalized ? " and " : "", "closed its PMI connection");
  }
  if (!awaited) {
    what += " without finalizing";
  } else if (trigger_.barrier->protocol == Protocol::pmix && !finalized) {
    what += " while other ranks depend on it through PMIx";
  } else {
    append(what, " without entering ", describe(*trigger_.barrier));
  }
  const CauseKind kind = status != 0 && !finalized ? CauseKind::failed : CauseKind::deserted;
  Cause cause = roster_.accuse(process, kind, status != 0 ? status : 1, what);
  if (awaited) cause.barrier = trigger_.barrier;
  return cause;
}

std::optional<Suspect> Inquest::suspect(const Process& process, const Finding& finding,
                                        bool strict) const {
  using Standing = Suspect::Standing;
  const bool seen_first = trigger_.rank == process.id;
  const Standing standing = finding.gone || finding.left ? Standing::gone : Standing::present;
  if (finding.complained) return Suspect{*process.complaint, standing, seen_first};
  if (standing == Standing::present || process.disowned) return std::nullopt;

  const bool own_exit = !(finding.killed && died_of_kill(process));
  std::optional<Cause> cause;
  if (own_exit && !process.finalized()) cause = roster_.judge_exit(process, strict);
  if (!cause && (is_deserter(process) || (!own_exit && strict))) {
    cause = desertion(process, finding);
  }
  if (!cause) return std::nullopt;
  const bool crashed = own_exit && finding.gone && process.exit && is_crash(*process.exit);
  return Suspect{*cause, crashed ? Standing::crashed : standing, seen_first};
}

Summary Inquest::summarize(bool strict, bool with_records) const {
  Summary summary{.absent = absent_};
  std::uint64_t suspect_sign = 0;
  for (std::size_t id = 0; id < examined(); ++id) {
    const Process& process = roster_.processes[id];
    const Finding& finding = findings_[id];
    const bool killed = finding.killed && died_of_kill(process);
    if (auto next = suspect(process, finding, strict)) {
      // On one host, the order of events is better evidence than the order of reports.
      if (!summary.suspect || std::pair(next->standing, process.first_sign) <
                                  std::pair(summary.suspect->standing, suspect_sign)) {
        next->seen_first |= summary.suspect && summary.suspect->seen_first;
        summary.suspect = std::move(next);
        suspect_sign = process.first_sign;
      } else {
        summary.suspect->seen_first |= next->seen_first;
      }
    } else if (killed && !process.disowned) {
      killed_in(summary.killed, process.id.nspace, finding.waiting_in).add(process.id.rank);
    }
    if (with_records && (process.started || !process.disowned)) {
      summary.ranks.push_back({process.id, roster_.host_name, process.pid, process.exit, killed,
                               process.spawned_at, process.init_at, process.first_barrier_at,
                               process.exited_at});
    }
  }
  return summary;
}

}  // namespace upmi::engine
