#include "server/pmix/collectives.hpp"

#include <algorithm>

namespace upmi::pmix {
namespace {

using Call = Connection::Call;

WaitKind wait_kind_of(wire::Request::Kind kind) {
  using enum wire::Request::Kind;
  if (kind == connect) return WaitKind::connect;
  if (kind == disconnect) return WaitKind::disconnect;
  if (kind == construct) return WaitKind::construct;
  return kind == destruct ? WaitKind::destruct : WaitKind::barrier;
}

std::deque<Call>::iterator find_call(Connection& connection, std::uint32_t tag) {
  return std::ranges::find_if(connection.calls,
                              [&](const Call& each) { return wire::tag_of(each.message) == tag; });
}

// A group's name stands for its members, like that of a namespace.
bool add_of_group(const Members& group, std::uint32_t rank, Members& members) {
  if (rank == wire::all_ranks) {
    members.add(group);
    return true;
  }
  std::int64_t rest = rank;
  for (const auto& [nspace, ranks] : group) {
    for (const auto& [first, last] : ranks.ranges()) {
      if (first + rest <= last) {
        members.add({nspace, static_cast<int>(first + rest)});
        return true;
      }
      rest -= last - first + 1;
    }
  }
  return false;
}

}  // namespace

bool Collectives::add_member(const Connection& from, const wire::Proc& proc,
                             Members& members) const {
  const std::optional<int> nspace = namespace_number(job_, proc.nspace);
  if (!nspace) {
    const auto [first, end] = groups_.equal_range({from.generation, proc.nspace});
    const auto group =
        std::find_if(first, end, [&](const auto& each) { return each.second.contains(from.rank); });
    return group != end && add_of_group(group->second, proc.rank, members);
  }
  const auto& known = engine_.roster().namespaces;
  // One that has been forgotten has exited long ago, and the judge will say so.
  const bool forgotten = !known.contains(*nspace);
  if (forgotten && *nspace > known.rbegin()->first) return false;
  const int size = forgotten ? max_ranks : known.at(*nspace).size();
  if (proc.rank == wire::all_ranks) {
    members.add(*nspace, RankSet::below(forgotten ? 1 : size));
  } else if (proc.rank < static_cast<std::uint32_t>(size)) {
    members.add({*nspace, static_cast<int>(proc.rank)});
  } else {
    return false;
  }
  return true;
}

std::optional<Members> Collectives::members_of(const Connection& from,
                                               const wire::Request& request) const {
  std::vector<wire::Proc> procs = request.procs;
  if (request.kind == wire::Request::Kind::destruct) procs = {{request.text, wire::all_ranks}};
  // A set grows fastest in order.
  std::ranges::sort(procs, {}, &wire::Proc::rank);
  Members members;
  for (const wire::Proc& proc : procs) {
    if (!add_member(from, proc, members)) return std::nullopt;
  }
  return members.contains(from.rank) ? std::optional(std::move(members)) : std::nullopt;
}

bool Collectives::spans_hosts(const Members& members) const {
  const engine::Roster& roster = engine_.roster();
  for (const auto& [nspace, ranks] : members) {
    for (const auto& [first, last] : ranks.ranges()) {
      const engine::Process* lowest = roster.find({nspace, first});
      const engine::Process* highest = roster.find({nspace, last});
      if (!lowest || !highest || highest->index - lowest->index != last - first) return true;
    }
  }
  return false;
}

void Collectives::request(Connection& from, std::string_view message,
                          const wire::Request& request) {
  std::optional<Members> members = members_of(from, request);
  if (!members) {
    engine_.remark({"PMIx members",
                    concat("refused a PMIx collective of ", describe(from.rank),
                           ": its members must be ranks of this job, with the caller among them")});
    return from.reply(message, wire::Status::bad_parameter);
  }
  const WaitKind kind = wait_kind_of(request.kind);
  const bool moves_data = kind == WaitKind::construct ||
                          (kind == WaitKind::barrier && request.collects && spans_hosts(*members));
  from.calls.push_back({std::string(message),
                        {.kind = kind, .name = request.text, .members = std::move(*members)},
                        request.timeout,
                        moves_data});
  enter_waiting_calls(from);
}

// Calls that do not block can be alike. A rank enters the second when the first is over.
void Collectives::enter_waiting_calls(Connection& from) {
  if (!from.in_session) std::erase_if(from.calls, [](const Call& each) { return !each.entered; });
  for (auto call = from.calls.begin(); call != from.calls.end(); ++call) {
    const auto is_alike = [&](const Call& earlier) { return earlier.wanted == call->wanted; };
    if (call->entered || std::any_of(from.calls.begin(), call, is_alike)) continue;
    const auto barrier = engine_.pmix().enter(from.process, call->wanted, call->timeout);
    if (!barrier) return;
    call->entered = true;
    Open& open = open_[*barrier];
    open.library = from.library;
    open.entrants.push_back({from.number, wire::tag_of(call->message)});
    // The first one's request stands for all.
    if (open.entrants.size() == 1) open.moves_data = call->moves_data;
  }
}

template <class Visitor>
void Collectives::for_each_call(const Open& open, const Visitor& visit) {
  for (const Entrant& entrant : open.entrants) {
    const auto connection = connections_.find(entrant.connection);
    if (connection == connections_.end()) continue;
    const auto call = find_call(connection->second, entrant.tag);
    if (call != connection->second.calls.end()) visit(connection->second, call);
  }
}

// libpmix takes two requests for the same only if they spell their members alike, so it gets one
// body from all. It knows a group by its name, and each member brings data of its own to that.
void Collectives::pass_on(const BarrierId& barrier, Open& open) {
  open.passed_on = true;
  std::string model;
  for_each_call(open, [&](Connection& connection, auto call) {
    if (model.empty() || barrier.kind == WaitKind::construct) model = call->message;
    call->passed_on = true;
    connection.pass_on(wire::for_libpmix(call->message, model));
  });
}

void Collectives::collect(const BarrierId& barrier) {
  const auto open = open_.find(barrier);
  if (open == open_.end()) return;
  if (!open->second.moves_data) return engine_.pmix().collected(barrier, "");
  collecting_.push_back(barrier);
  collect_next();
}

void Collectives::collect_next() {
  // One may have timed out while it stood in line.
  while (!collecting_.empty() && !open_.contains(collecting_.front())) collecting_.pop_front();
  if (collecting_.empty()) return;
  Open& open = open_.at(collecting_.front());
  if (!open.passed_on) pass_on(collecting_.front(), open);
}

void Collectives::end_collection(std::string data) {
  const BarrierId barrier = std::move(collecting_.front());
  collecting_.pop_front();
  if (open_.at(barrier).timed_out) {
    release({.barrier = barrier, .timed_out = true});
  } else {
    engine_.pmix().collected(barrier, std::move(data));
  }
  collect_next();
}

void Collectives::collected(Library& library, Collected collected) {
  if (collecting_.empty()) return library.send(Complete{collected.call});
  open_.at(collecting_.front()).call = collected.call;
  end_collection(std::move(collected.data));
}

void Collectives::replied(Connection& to, std::uint32_t tag) {
  const auto call = find_call(to, tag);
  if (call == to.calls.end() || !call->passed_on) return;
  // libpmix has refused the collective, or has ended it by itself. The rank goes on, but is in it
  // for the engine until the release.
  for (const auto& [barrier, open] : open_) {
    const auto is_this = [&](const Entrant& each) {
      return each.connection == to.number && each.tag == tag;
    };
    if (!std::ranges::any_of(open.entrants, is_this)) continue;
    call->passed_on = false;
    call->answered = true;
    if (!collecting_.empty() && collecting_.front() == barrier) end_collection("");
    return;
  }
  to.calls.erase(call);
  enter_waiting_calls(to);
}

void Collectives::note_group(const BarrierId& barrier) {
  if (barrier.kind != WaitKind::construct && barrier.kind != WaitKind::destruct) return;
  const auto [first, end] = groups_.equal_range({barrier.generation, barrier.name});
  const auto same =
      std::find_if(first, end, [&](const auto& each) { return each.second == barrier.members; });
  if (same != end) groups_.erase(same);
  if (barrier.kind == WaitKind::construct)
    groups_.insert({{barrier.generation, barrier.name}, barrier.members});
}

void Collectives::note_data_of_other_hosts(const BarrierId& barrier, Library& library) const {
  const auto& known = engine_.roster().namespaces;
  library.exchanged.add(barrier.members);
  if (barrier.is_whole() && known.contains(barrier.nspace)) {
    library.exchanged.add(barrier.nspace, RankSet::below(known.at(barrier.nspace).size()));
  }
}

void Collectives::release(const engine::Release& release) {
  const BarrierId& barrier = release.barrier;
  const auto found = open_.find(barrier);
  if (found == open_.end()) return;
  if (!collecting_.empty() && collecting_.front() == barrier) {
    found->second.timed_out = true;
    return;
  }
  Open open = std::move(open_.extract(found).mapped());
  if (!release.timed_out) {
    note_group(barrier);
    if (!open.passed_on && barrier.kind != WaitKind::barrier) pass_on(barrier, open);
  }
  if (open.call) {
    if (!release.timed_out) note_data_of_other_hosts(barrier, *open.library);
    open.library->send(Complete{*open.call, release.timed_out, release.data.pmix, release.serial});
  }
  for_each_call(open, [&](Connection& connection, auto call) {
    if (call->passed_on) return;
    if (!call->answered) {
      connection.reply(call->message,
                       release.timed_out ? wire::Status::timeout : wire::Status::success);
    }
    connection.calls.erase(call);
    enter_waiting_calls(connection);
    connection.finish_if_idle();
  });
}

void Collectives::forget(const Library& library) {
  std::erase_if(open_, [&](const auto& each) { return each.second.library == &library; });
  collect_next();
}

void Collectives::clear() {
  open_.clear();
  collecting_.clear();
}

void Collectives::drop_groups_of(int nspace) {
  const auto& known = engine_.roster().namespaces;
  std::erase_if(groups_, [&](const auto& group) {
    return std::ranges::none_of(group.second, [&](const auto& each) {
      return each.first != nspace && known.contains(each.first);
    });
  });
}

}  // namespace upmi::pmix
