#include "server/pmix/collectives.hpp"

#include <algorithm>

namespace upmi::pmix {
namespace {

using CallStage = CollectiveCall::Stage;

WaitKind wait_kind_of(wire::Command command) {
  if (command == wire::Command::connect) return WaitKind::connect;
  if (command == wire::Command::disconnect) return WaitKind::disconnect;
  if (command == wire::Command::construct) return WaitKind::construct;
  return command == wire::Command::destruct ? WaitKind::destruct : WaitKind::barrier;
}

wire::Status status_for(engine::Outcome outcome) {
  if (outcome == engine::Outcome::done) return wire::Status::success;
  return outcome == engine::Outcome::timed_out ? wire::Status::timeout : wire::Status::member_died;
}

auto find_call(Connection& connection, std::uint32_t tag) {
  return std::ranges::find(connection.calls, tag,
                           [](const CollectiveCall& call) { return wire::tag_of(call.message); });
}

bool spans_hosts(const Members& members, const engine::Roster& roster) {
  for (const auto& [nspace, ranks] : members) {
    for (const auto& [first, last] : ranks.ranges()) {
      const engine::Process* lowest = roster.find({nspace, first});
      const engine::Process* highest = roster.find({nspace, last});
      if (!lowest || !highest || highest->index - lowest->index != last - first) return true;
    }
  }
  return false;
}

}  // namespace

void Collectives::enter(Connection& from, const wire::Request& request) {
  std::optional<Members> members = groups_.members_of(request, from.rank);
  if (!members) {
    context_.engine.remark(
        {"PMIx members",
         concat("refused a PMIx collective of ", describe(from.rank),
                ": its members must be ranks of this job, with the caller among them")});
    return from.reply(request.message, wire::Status::bad_parameter);
  }
  const WaitKind kind = wait_kind_of(request.command);
  const bool collects = kind == WaitKind::barrier && request.collects;
  const bool moves_data =
      kind == WaitKind::construct || (collects && spans_hosts(*members, context_.engine.roster()));
  std::string message =
      wire::for_libpmix(request, from.dialect, groups_.changes_for(request, *members));
  BarrierId wanted{.kind = kind, .name = std::string(request.text), .members = std::move(*members)};
  from.calls.push_back(
      {std::move(message), std::move(wanted), request.timeout, collects, moves_data});
  enter_queued_calls(from);
}

// With non-blocking calls, a rank can ask for the same collective twice. It enters the second when
// the first is over.
void Collectives::enter_queued_calls(Connection& from) {
  for (auto call = from.calls.begin(); call != from.calls.end(); ++call) {
    const auto is_alike = [&](const auto& earlier) { return earlier.wanted == call->wanted; };
    if (call->stage != CallStage::queued || std::any_of(from.calls.begin(), call, is_alike))
      continue;
    const auto id =
        context_.engine.pmix().enter(from.process, call->wanted, call->timeout, call->collects);
    if (!id) return;
    call->stage = CallStage::held;
    Barrier& barrier = open_[*id];
    if (barrier.entrants.empty()) barrier.moves_data = call->moves_data;  // The first decides.
    barrier.entrants.emplace_back(from.token, wire::tag_of(call->message));
  }
}

void Collectives::drop_queued_calls(Connection& connection) {
  std::erase_if(connection.calls, [](const auto& call) { return call.stage == CallStage::queued; });
}

template <class Visitor>
void Collectives::for_each_call(const Barrier& barrier, const Visitor& visit) {
  for (const auto& [token, tag] : barrier.entrants) {
    const auto connection = context_.connections.find(token);
    if (connection == context_.connections.end()) continue;
    const auto call = find_call(connection->second, tag);
    if (call != connection->second.calls.end()) visit(connection->second, call);
  }
}

// libpmix joins two requests only if they spell their members alike, so all get the first one's
// body. A construct is different: libpmix knows it by name, and each member's body has its own
// data.
void Collectives::pass_on(const BarrierId& id, Barrier& barrier) {
  barrier.passed_on = true;
  std::string model;
  for_each_call(barrier, [&](Connection& connection, auto call) {
    if (model.empty() || id.kind == WaitKind::construct) model = call->message;
    call->stage = CallStage::passed_on;
    connection.pass_on(wire::with_body_of(call->message, model));
  });
}

void Collectives::collect(const BarrierId& barrier) {
  const auto found = open_.find(barrier);
  if (found == open_.end()) return;
  if (!found->second.moves_data) return context_.engine.pmix().collected(barrier, "");
  collecting_.push_back(barrier);
  collect_next();
}

void Collectives::collect_next() {
  // A barrier may have failed while it stood in line.
  while (!collecting_.empty() && !open_.contains(collecting_.front())) collecting_.pop_front();
  if (collecting_.empty()) return;
  Barrier& barrier = open_.at(collecting_.front());
  if (!barrier.passed_on) pass_on(collecting_.front(), barrier);
}

void Collectives::collected(Collected collected) {
  if (collecting_.empty()) return server_.send(Complete{collected.call});
  open_.at(collecting_.front()).call = collected.call;
  end_collection(std::move(collected.data));
}

void Collectives::end_collection(std::string data) {
  const BarrierId id = std::move(collecting_.front());
  collecting_.pop_front();
  if (const auto failure = open_.at(id).failure) {
    release({.barrier = id, .outcome = *failure});
  } else {
    context_.engine.pmix().collected(id, std::move(data));
  }
  collect_next();
}

void Collectives::deliver(Connection& to, std::string_view reply) {
  const std::uint32_t tag = wire::tag_of(reply);
  const auto call = find_call(to, tag);
  if (call == to.calls.end()) return to.client.send(std::string(reply));
  // libpmix 5 and 6 give a fence's failure to one rank, and tell the others that it has succeeded.
  if (const auto failure = call->failure) {
    to.reply(reply, *failure);
  } else {
    to.client.send(std::string(reply));
  }
  if (call->stage == CallStage::released) {
    to.calls.erase(call);
    enter_queued_calls(to);
  } else if (call->stage == CallStage::passed_on) {
    // libpmix has refused the collective, or has ended it by itself, so no data will come. The rank
    // goes on, but the engine has it in the barrier until the release.
    call->stage = CallStage::answered;
    if (collecting_.empty()) return;
    const std::vector<Entrant>& entrants = open_.at(collecting_.front()).entrants;
    if (std::ranges::count(entrants, Entrant{to.token, tag}) > 0) end_collection("");
  }
}

bool Collectives::release(const engine::Release& release) {
  const BarrierId& id = release.barrier;
  const auto found = open_.find(id);
  if (found == open_.end()) return false;
  if (!collecting_.empty() && collecting_.front() == id) {
    // Only a failure can come this early. end_collection() passes it on.
    found->second.failure = release.outcome;
    return false;
  }
  Barrier barrier = std::move(open_.extract(found).mapped());
  if (!release.has_failed()) {
    groups_.note_release(id);
    if (!barrier.passed_on && id.kind != WaitKind::barrier &&
        barrier.entrants.size() == context_.engine.roster().members_of(id).size()) {
      pass_on(id, barrier);
    }
  }
  if (barrier.call) {
    server_.send(Complete{*barrier.call, release.outcome, release.data.pmix, release.serial});
  }
  for_each_call(barrier, [&](Connection& connection, auto call) {
    if (call->stage == CallStage::passed_on) {
      call->stage = CallStage::released;
      if (release.has_failed()) call->failure = status_for(release.outcome);
      return;
    }
    if (call->stage == CallStage::held) {
      connection.reply(call->message, status_for(release.outcome));
    }
    connection.calls.erase(call);
    enter_queued_calls(connection);
    connection.finish_if_idle();
  });
  return barrier.call && !release.has_failed();
}

}  // namespace upmi::pmix
