#include "server/pmix/groups.hpp"

#include <algorithm>

#include "libupmi/base/text.hpp"
#include "server/job/codec.hpp"
#include "server/pmix/messages.hpp"

namespace upmi::pmix {
namespace {

// A hash, since libpmix cuts a name at 255 bytes.
std::string alias_of(std::string_view name, const Members& members) {
  return concat("upmi-group-", std::hash<std::string>{}(concat(encode(members), name)));
}

std::vector<wire::Proc> procs_of(const Members& members, std::string_view job) {
  std::vector<wire::Proc> procs;
  for (const auto& [nspace, ranks] : members) {
    const std::string name = namespace_name(job, nspace);
    for (const auto& [first, last] : ranks.ranges()) {
      for (int rank = first; rank <= last; ++rank) {
        procs.push_back({name, static_cast<std::uint32_t>(rank)});
      }
    }
  }
  return procs;
}

}  // namespace

std::optional<Members> Groups::members_of(const wire::Request& request,
                                          const RankId& caller) const {
  std::vector<wire::Proc> procs = request.procs;
  if (request.command == wire::Command::destruct) {
    procs = {{std::string(request.text), wire::all_ranks}};
  }
  std::ranges::sort(procs, {}, &wire::Proc::rank);  // A set grows fastest in order.
  Members members;
  for (const wire::Proc& proc : procs) {
    const std::optional<int> nspace = namespace_number(context_.job.name, proc.nspace);
    const bool added = nspace ? add_from_namespace(*nspace, proc.rank, members)
                              : add_from_group(proc, caller, members);
    if (!added) return std::nullopt;
  }
  return members.contains(caller) ? std::optional(std::move(members)) : std::nullopt;
}

wire::Changes Groups::changes_for(const wire::Request& request, const Members& members) const {
  wire::Changes changes;
  if (!request.packed_name.empty()) changes.name = alias_of(request.text, members);
  const auto is_group = [&](const wire::Proc& proc) {
    return !namespace_number(context_.job.name, proc.nspace);
  };
  // After a construct has failed, a client of libpmix 5 takes the group to have no members.
  if (request.command == wire::Command::destruct || std::ranges::any_of(request.procs, is_group)) {
    changes.members = procs_of(members, context_.job.name);
  }
  return changes;
}

bool Groups::add_from_namespace(int nspace, std::uint32_t rank, Members& members) const {
  const auto& known = context_.engine.roster().namespaces;
  // A namespace that has been forgotten has exited long ago, and the judge will say so.
  const bool forgotten = !known.contains(nspace);
  if (forgotten && nspace > known.rbegin()->first) return false;
  const int size = forgotten ? max_ranks : known.at(nspace).size();
  if (rank == wire::all_ranks) {
    members.add(nspace, RankSet::below(forgotten ? 1 : size));
  } else if (rank < static_cast<std::uint32_t>(size)) {
    members.add({nspace, static_cast<int>(rank)});
  } else {
    return false;
  }
  return true;
}

// A rank in a group is a position among the group's members.
bool Groups::add_from_group(const wire::Proc& proc, const RankId& caller, Members& members) const {
  const auto [begin, end] = groups_.equal_range(proc.nspace);
  const auto group =
      std::find_if(begin, end, [&](const auto& each) { return each.second.contains(caller); });
  if (group == end) return false;
  if (proc.rank == wire::all_ranks) {
    members.add(group->second);
    return true;
  }
  std::int64_t position = proc.rank;
  for (const auto& [nspace, ranks] : group->second) {
    for (const auto& [first, last] : ranks.ranges()) {
      if (first + position <= last) {
        members.add({nspace, static_cast<int>(first + position)});
        return true;
      }
      position -= last - first + 1;
    }
  }
  return false;
}

void Groups::note_release(const BarrierId& barrier) {
  if (barrier.kind != WaitKind::construct && barrier.kind != WaitKind::destruct) return;
  const auto [begin, end] = groups_.equal_range(barrier.name);
  const auto same =
      std::find_if(begin, end, [&](const auto& each) { return each.second == barrier.members; });
  if (same != end) groups_.erase(same);
  if (barrier.kind == WaitKind::construct) groups_.emplace(barrier.name, barrier.members);
}

void Groups::drop_namespace(int nspace) {
  const auto& known = context_.engine.roster().namespaces;
  std::erase_if(groups_, [&](const auto& group) {
    return std::ranges::none_of(group.second, [&](const auto& each) {
      return each.first != nspace && known.contains(each.first);
    });
  });
}

}  // namespace upmi::pmix
