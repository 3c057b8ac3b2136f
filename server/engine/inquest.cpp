#include "server/engine/inquest.hpp"

#include <algorithm>
#include <set>

#include "server/engine/limits.hpp"

namespace upmi::engine {

void Inquest::note_dying(ProcessId id, std::optional<int> core_signal, bool is_held) {
  findings_.resize(roster_.processes.size());
  findings_[id].gone = true;
  findings_[id].core_signal = core_signal;
  findings_[id].is_held = is_held;
  roster_.note_sign(roster_.processes[id]);
}

void Inquest::note_exception(ProcessId id, const RecordedException& exception) {
  findings_.resize(roster_.processes.size());
  findings_[id].exception = exception;
}

void Inquest::freeze(Time now) {
  roster_.is_frozen = true;
  findings_.resize(roster_.processes.size());
  auto finding = findings_.begin();
  for (Process& process : roster_.processes) {
    // One that only finalized has shown no sign, and comes after all that have.
    if (rules::is_deserter(process, trigger_)) roster_.note_sign(process);
    const bool just_disconnected = process.unfinalized() && process.disconnected_at &&
                                   now - *process.disconnected_at <= limits::exit_grace;
    finding->gone |= process.exit.has_value();
    finding->left = just_disconnected || rules::is_deserter(process, trigger_);
    finding->complained = process.complaint != nullptr;
    if (const Wait* wait = process.current_wait()) finding->waiting_in = wait->in;
    ++finding;
  }
  if (trigger_.kind == CauseKind::timeout && trigger_.barrier) {
    absent_ = roster_.absent_from(*trigger_.barrier, nullptr, now).ranks;
  }
}

void Inquest::begin_sparing(Time now) {
  spares_until_ = now + limits::exit_grace;
  if (spared().empty()) stop_sparing();
}

std::vector<ProcessId> Inquest::spared() const {
  std::vector<ProcessId> spared;
  if (spares_until_ == never) return spared;
  for (std::size_t id = 0; id < findings_.size(); ++id) {
    const Finding& finding = findings_[id];
    if (finding.left && !finding.gone && !finding.complained && roster_.processes[id].running()) {
      spared.push_back(static_cast<ProcessId>(id));
    }
  }
  return spared;
}

Terminate Inquest::note_killed(const std::vector<ProcessId>& spared, bool gently) {
  Terminate struck;
  for (ProcessId id = 0; id < std::ssize(findings_); ++id) {
    Finding& finding = findings_[id];
    if (!roster_.processes[id].running() || finding.gone || finding.killed ||
        std::binary_search(spared.begin(), spared.end(), id)) {
      continue;
    }
    finding.killed = true;
    finding.terminated = gently && !finding.complained;
    (finding.complained ? struck.aborted : struck.others).push_back(id);
  }
  return struck;
}

void Inquest::note_grace_over() {
  for (std::size_t id = 0; id < findings_.size(); ++id) {
    const Process& process = roster_.processes[id];
    findings_[id].outlived_grace = process.running();
    const Wait* wait = process.current_wait();
    if (process.running() && wait != nullptr) findings_[id].waiting_in = wait->in;
  }
}

void Inquest::keep_records(const Namespace& finished) {
  for (ProcessId id = finished.first; id < finished.end(); ++id) {
    add_record(past_records_, roster_.processes[id], false);
  }
}

void Inquest::add_record(std::vector<RankRecord>& records, const Process& process,
                         bool killed) const {
  if (!with_records_ || (process.disowned && !process.started)) return;
  records.push_back({process.id, roster_.host_name, process.pid, process.exit, killed,
                     process.spawned_at, process.init_at, process.first_barrier_at,
                     process.exited_at, process.binding ? *process.binding : Binding{}});
}

// Returns a summary that has nothing but its suspects.
Summary Inquest::find_suspects() const {
  Summary summary;
  const Process* suspected = nullptr;
  for (std::size_t id = 0; id < findings_.size(); ++id) {
    const Process& process = roster_.processes[id];
    std::optional<Suspect> next = rules::suspect(roster_, process, findings_[id], trigger_);
    summary.note_raiser(rules::raiser(roster_, process, findings_[id], next));
    if (!next) continue;
    next->exception = findings_[id].exception;
    // If the judge heard of this host first, that holds for whichever suspect the host keeps.
    const bool seen_first = next->seen_first || (summary.suspect && summary.suspect->seen_first);
    if (!summary.suspect || rules::outranks_on_host(*next, process, *summary.suspect, *suspected)) {
      summary.suspect = std::move(next);
      suspected = &process;
    }
    summary.suspect->seen_first = seen_first;
  }
  return summary;
}

std::vector<RankId> Inquest::suspects() const {
  const Summary found = find_suspects();
  std::set<RankId> ranks;
  for (const std::optional<Suspect>& each : {found.suspect, found.first_to_raise}) {
    if (each && each->cause.rank) ranks.insert(*each->cause.rank);
  }
  if (accused_ && roster_.find(*accused_) != nullptr) ranks.insert(*accused_);
  return {ranks.begin(), ranks.end()};
}

Summary Inquest::summarize() const {
  Summary summary = find_suspects();
  summary.absent = absent_;
  summary.remarks = remarks_;
  summary.ranks = past_records_;
  for (const auto& [rank, lines] : tails_) summary.tails.push_back({rank, lines, rank == accused_});
  for (std::size_t id = 0; id < findings_.size(); ++id) {
    const Process& process = roster_.processes[id];
    const Finding& finding = findings_[id];
    const bool killed = rules::died_of_kill(process, finding);
    if (killed && !process.disowned && !rules::suspect(roster_, process, finding, trigger_)) {
      const bool in_time = finding.terminated && !finding.outlived_grace;
      // The watch's verdicts name the ranks' calls, beside which a barrier's number only misleads.
      const bool names_wait = !in_time && !is_from_watch(trigger_.kind);
      summary
          .killed_like({process.id.nspace, names_wait ? finding.waiting_in : std::nullopt, in_time})
          .add(process.id.rank);
    }
    // After a signal nobody is blamed, and nobody else prints an abort's message.
    if (trigger_.kind == CauseKind::none && process.complaint &&
        summary.remarks.size() < Absent::max_details) {
      summary.remarks.push_back("also: " + process.complaint->text);
    }
    add_record(summary.ranks, process, killed);
    summary.any_started |= process.pid != 0;
  }
  return summary;
}

}  // namespace upmi::engine
