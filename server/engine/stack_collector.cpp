#include "server/engine/stack_collector.hpp"

#include <algorithm>

#include "libupmi/base/text.hpp"
#include "server/engine/limits.hpp"

namespace upmi::engine {
namespace {

bool lacks_lines(const Whereabouts& where) {
  return std::ranges::any_of(where.places, [](const Place& place) {
    return std::ranges::any_of(place.frames, [](const auto& frame) { return frame.build != 0; });
  });
}

int speaker_of(const Process& process) {
  const auto open = std::ranges::find_if(
      process.sessions, [](const Session& each) { return each.open() && each.speaker != 0; });
  return open == process.sessions.end() ? 0 : open->speaker;
}

}  // namespace

void StackCollector::begin(const StackQuery& query) {
  const int self = roster_.host;
  if (self != 0) outbox_.actions.emplace_back(ToParent{QueryReceived{query.serial}});
  StackReport report{query.serial};
  outbox_.actions.emplace_back(choose_subjects(query, report));

  Gather reports(std::move(report), tree_.self_and_children(self), now_ + limits::query_receipt);
  reports.set_deadline(self, now_ + limits::sampling + limits::level_margin);
  for (const int child : lost_) reports.set_deadline(child, now_);
  open_.insert_or_assign(query.serial, OpenQuery{now_, query.for_verdict, std::move(reports)});
  send_complete_reports(now_);
}

SampleStacks StackCollector::choose_subjects(const StackQuery& query, StackReport& report) const {
  SampleStacks order{query};
  // A limit needs nothing of a host that has no rank.
  if (order.query.timing && roster_.processes.empty()) order.query.timing->checks_hosts = false;
  for (const Process& process : roster_.processes) {
    if (process.disowned || !query.view.includes(process.id)) continue;
    if (query.timing && process.exit) continue;
    if (query.timing && !process.unfinalized() &&
        !(query.timing->samples_torch && process.running())) {
      // It is before MPI_Init or after MPI_Finalize, so it has no call to time.
      report.calls.add({.at_work = process.id});
    } else if (!process.running()) {
      report.where.add({.activity = process.exit ? Activity::exited : Activity::not_started,
                        .host = roster_.host_name,
                        .ranks = Members(process.id)});
    } else {
      const Wait* wait = process.current_wait();
      order.subjects.push_back({process.id, process.pid, speaker_of(process),
                                wait ? describe(wait->in) : "", process.unfinalized()});
    }
  }
  return order;
}

void StackCollector::hear(int child, const QueryReceived& receipt) {
  const auto query = open_.find(receipt.serial);
  if (query == open_.end()) return;
  query->second.reports.set_deadline(child, query->second.began + time_for(child));
}

// A host waits longer for a child than the child waits for its own children.
Duration StackCollector::time_for(int child) const {
  const int levels_below = tree_.depth_of(tree_.hosts - 1) - tree_.depth_of(child);
  const Duration for_lines = roster_.host == 0 ? limits::finding_lines : Duration{};
  return limits::sampling + for_lines + limits::level_margin * (2 + levels_below);
}

void StackCollector::hear(int host, StackReport report) {
  const auto query = open_.find(report.serial);
  if (query == open_.end()) return;
  query->second.reports.add(host, std::move(report));
  send_complete_reports(now_);
}

void StackCollector::lines_found(std::uint32_t serial, Whereabouts where) {
  const auto query = open_.find(serial);
  if (query == open_.end() || !query->second.lines_due) return;
  StackReport& report = query->second.reports.merged();
  report.where = std::move(where);
  outbox_.up.emplace_back(std::move(report));
  open_.erase(query);
}

void StackCollector::lose(int child) {
  lost_.insert(child);
  for (auto& [serial, query] : open_) query.reports.set_deadline(child, now_);
  send_complete_reports(now_);
}

void StackCollector::advance(Time real_now) {
  now_ = real_now;
  send_complete_reports(now_);
}

Time StackCollector::deadline() const {
  Time soonest = never;
  for (const auto& [serial, query] : open_) {
    soonest = std::min(soonest, query.lines_due.value_or(query.reports.deadline()));
  }
  return soonest;
}

bool StackCollector::verdict_needs_ranks() const {
  return std::ranges::any_of(open_, [&](const auto& each) {
    return each.second.for_verdict && each.second.reports.awaits(roster_.host);
  });
}

bool StackCollector::owes_verdict_a_report() const {
  return std::ranges::any_of(open_, [](const auto& each) { return each.second.for_verdict; });
}

void StackCollector::send_complete_reports(Time now) {
  for (auto each = open_.begin(); each != open_.end();) {
    if (is_complete(each->second, now)) {
      outbox_.up.emplace_back(std::move(each->second.reports.merged()));
      each = open_.erase(each);
    } else {
      ++each;
    }
  }
}

bool StackCollector::is_complete(OpenQuery& query, Time now) {
  StackReport& report = query.reports.merged();
  for (const int late : query.reports.give_up_on_late(now)) {
    RankSet silent;
    if (late == roster_.host) {
      silent.add(late);
    } else {
      tree_.walk(late, [&](int host) { silent.add(host); });
    }
    report.silent_hosts.add(silent);
  }
  if (!query.reports.is_complete()) return false;

  // Only a few hosts read the program's debugging information, and they do so after the merge. The
  // root is not enough, since it may lack the program.
  if (!query.lines_due && tree_.depth_of(roster_.host) <= 1 && lacks_lines(report.where)) {
    query.lines_due = now_ + limits::finding_lines;
    outbox_.actions.emplace_back(FindLines{report.serial, report.where});
  }
  if (!query.lines_due) return true;
  if (now < *query.lines_due) return false;
  report.where.note(
      {"lines", concat("looking up lines took too long on ", printable(roster_.host_name))});
  return true;
}

}  // namespace upmi::engine
