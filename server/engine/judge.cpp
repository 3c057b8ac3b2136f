#include "server/engine/judge.hpp"

#include <algorithm>

namespace upmi::engine {

void Judge::hear(Up message) {
  // Under --grace the survivors go on, and MPI_Finalize needs a barrier.
  const bool serves_barriers = ending_.ranks_go_on() || rules_.grace > Duration{};
  const Overloaded dispatch{
      [&](const Waiting& each) {
        if (serves_barriers) hear_waiting(each);
      },
      [&](Arrived& each) {
        if (serves_barriers && barriers_.hear(each)) spawns_.note_release(each.barrier);
      },
      [&](const Casualty& each) {
        if (serves_barriers) hear_casualty(each);
      },
      [&](const Departure& each) {
        if (serves_barriers) barriers_.hear(each);
      },
      [&](const Absent& each) {
        if (is_running()) report(Fact::time_limit_reached, barriers_.hear(each));
      },
      [&](Headcount& each) {
        const bool timers_run =
            barriers_.any_ends_soon() || requests_.any_ends_soon() || spawns_.any_launching();
        if (is_running()) report(Fact::ranks_stuck, standstill_.hear(std::move(each), timers_run));
      },
      [&](const OutputChecked& each) {
        if (is_running()) report(Fact::time_limit_reached, silence_.hear(each));
      },
      [&](Request& each) { hear_request(each); },
      [&](Answer& each) { requests_.hear(std::move(each)); },
      [&](const Launched& each) { spawns_.hear(each, casualties_); },
      [&](const AllExited& each) { hear_all_exited(each); },
      [&](StackReport& each) { queries_.hear(std::move(each)); },
      [&](const QueryReceived& /*for one link only*/) {},
      [&](Remark& each) { outbox_.actions.emplace_back(Notice{std::move(each.text)}); },
      [&](Fault& each) { hear_fault(std::move(each)); },
      [&](const Signalled& each) { ending_.hear(each); },
      [&](const Idle& each) { ending_.hear(each); },
      [&](const Frozen& each) { ending_.hear(each); },
      [&](Summary& each) { ending_.hear(std::move(each)); },
  };
  std::visit(dispatch, message);
  standstill_.set_possible(!requests_.empty() || barriers_.any_partial(), barriers_.any_crossed());
}

void Judge::hear_waiting(const Waiting& waiting) {
  barriers_.hear(waiting, spawns_.forgotten_member_of(waiting.barrier, casualties_));
  if (!casualties_.empty()) settle_barriers();
}

void Judge::hear_casualty(const Casualty& casualty) {
  casualties_.add(casualty.rank);
  outbox_.down.emplace_back(casualty);
  spawns_.hear(casualty);
  settle_barriers();
}

// Children that cannot connect to their parents would abort in MPI_Init. They are disowned before
// they learn of the failure, so that only the parents' MPI_Comm_spawn fails.
void Judge::settle_barriers() {
  barriers_.settle(casualties_, [this](const BarrierId& failing) {
    for (const int nspace : failing.namespaces()) spawns_.disown_if_unconnected(nspace);
  });
}

void Judge::hear_fault(Fault fault) {
  if (fault.fact == Fact::spare_host_lost) {
    if (fault.host <= 0 || fault.host >= tree_.hosts) return;
    // Only the judge knows whether a spawn is on its way there.
    bool in_use = false;
    tree_.walk(fault.host, [&](int host) { in_use |= spawns_.close_host(host); });
    if (in_use) {
      fault.fact = Fact::host_lost;
    } else {
      fault.cause.text += "; it had no rank, so the job goes on";
    }
  }
  ending_.hear(fault);
}

void Judge::hear_request(Request& request) {
  auto* spawn = std::get_if<Spawn>(&request.question);
  if (spawn == nullptr) return requests_.serve(request);
  if (is_running()) return spawns_.spawn(request, std::move(*spawn), barriers_);
  if (ending_.ranks_go_on()) spawns_.refuse(request, "the job is ending");
}

void Judge::hear_all_exited(const AllExited& all_exited) {
  spawns_.hear(all_exited);
  requests_.namespace_finished(all_exited.nspace);
  // A spawned helper that had finished before any death has survived nothing.
  const bool counts = all_exited.nspace == 0 || !casualties_.empty();
  if (all_exited.any_survived && counts) ending_.note_survivor();
  if (!spawns_.any_running()) ending_.all_ranks_exited();
  if (is_running()) spawns_.forget_some(barriers_);
}

void Judge::report(Fact fact, std::optional<Cause> cause) {
  if (cause && ending_.phase() <= JobPhase::draining) ending_.hear(Fault{fact, std::move(*cause)});
}

std::optional<std::uint32_t> Judge::ask_where(View view) {
  if (!ending_.ranks_go_on() || !queries_.possible()) return std::nullopt;
  return queries_.begin({.view = std::move(view)}, [this](StackReport report) {
    outbox_.actions.emplace_back(TellWhere{report.serial, std::move(report.where)});
  });
}

Time Judge::timeout() const {
  return ending_.phase() <= JobPhase::draining ? rules_.timeout.value_or(never) : never;
}

void Judge::advance() {
  if (outbox_.now >= timeout()) {
    report(Fact::time_limit_reached, timed_out("--timeout", timeout(), barriers_.first()));
  }
  ending_.advance();
  if (!is_running()) return;
  barriers_.advance();
  report(Fact::time_limit_reached, requests_.advance());
  standstill_.advance();
  silence_.advance();
  if (is_running()) watch_.advance();
}

Time Judge::deadline() const {
  const Time of_ending = std::min(timeout(), ending_.deadline());
  if (!is_running()) return of_ending;
  return std::min({of_ending, barriers_.deadline(), requests_.deadline(), standstill_.deadline(),
                   watch_.deadline(), silence_.deadline()});
}

}  // namespace upmi::engine
