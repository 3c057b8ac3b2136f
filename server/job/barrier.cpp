#include "server/job/barrier.hpp"

#include <algorithm>

#include "libupmi/base/text.hpp"

namespace upmi {
namespace {

std::string of_namespace(int nspace) {
  return nspace == 0 ? "" : concat(" of spawned group ", nspace);
}

std::string describe_wait(const BarrierId& barrier) {
  if (barrier.is_whole()) {
    return concat(barrier.protocol == Protocol::pmi ? "barrier " : "PMIx fence ", barrier.number);
  }
  switch (barrier.kind) {
    case WaitKind::barrier:
      return "the PMIx fence of " + describe(barrier.members);
    case WaitKind::connect:
      return "the PMIx connect of " + describe(barrier.members);
    case WaitKind::disconnect:
      return "the PMIx disconnect of " + describe(barrier.members);
    case WaitKind::construct:
      return "the construction of the PMIx group " + quote(barrier.name);
    case WaitKind::destruct:
      return "the destruction of the PMIx group " + quote(barrier.name);
    case WaitKind::start:
      return concat("the start of spawned group ", barrier.nspace);
    case WaitKind::lookup:
      // Each side of an Open MPI connection waits for the other's name.
      if (barrier.name.ends_with(":connect")) return "MPI_Comm_accept or MPI_Comm_spawn";
      if (barrier.name.ends_with(":accept")) return "MPI_Comm_connect";
      return "a lookup of " + quote(barrier.name);
    case WaitKind::read:
      return concat("a read of the data of ", describe(barrier.members));
  }
  return {};
}

}  // namespace

RankSet& Members::ranks_of(int nspace) {
  const auto place = std::partition_point(sets_.begin(), sets_.end(),
                                          [&](const auto& each) { return each.first < nspace; });
  if (place != sets_.end() && place->first == nspace) return place->second;
  return sets_.emplace(place, nspace, RankSet{})->second;
}

void Members::add(const Members& other) {
  for (const auto& [nspace, ranks] : other) add(nspace, ranks);
}

void Members::keep_ranges(std::size_t most) {
  for (auto& [nspace, ranks] : sets_) {
    ranks.keep_ranges(most);
    most -= ranks.ranges().size();
  }
  std::erase_if(sets_, [](const auto& each) { return each.second.empty(); });
}

bool Members::contains(const RankId& rank) const {
  return std::any_of(sets_.begin(), sets_.end(), [&](const auto& each) {
    return each.first == rank.nspace && each.second.contains(rank.rank);
  });
}

std::vector<int> BarrierId::namespaces() const {
  if (is_whole()) return {nspace};
  std::vector<int> ids;
  for (const auto& each : members) ids.push_back(each.first);
  return ids;
}

std::string describe(const RankId& id) { return concat("rank ", id.rank, of_namespace(id.nspace)); }

std::string describe(const RankSet& ranks, int nspace) {
  return ranks.describe() + of_namespace(nspace);
}

std::string describe(const Members& members) {
  constexpr int most_shown = 8;
  std::string text;
  int shown = 0;
  for (const auto& [nspace, ranks] : members) {
    if (++shown > most_shown) return text + " and others";
    append(text, text.empty() ? "" : " and ", describe(ranks, nspace));
  }
  return text;
}

std::string describe(const BarrierId& barrier) {
  std::string text = describe_wait(barrier);
  if (barrier.generation > 0) append(text, " of generation ", barrier.generation + 1);
  return text;
}

}  // namespace upmi
