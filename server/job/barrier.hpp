// What a rank can wait in, and the ranks that it waits for.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "server/job/rank_set.hpp"

namespace upmi {

struct RankId {
  // 0 is the job as launched; others were spawned. Messages and the report say "group".
  int nspace = 0;
  int rank = 0;

  auto operator<=>(const RankId&) const = default;  // NOLINT(modernize-use-nullptr)
};

// Ranks of any number of namespaces.
class Members {
 public:
  Members() = default;
  explicit Members(const RankId& rank) { add(rank); }

  void add(const RankId& rank) { ranks_of(rank.nspace).add(rank.rank); }
  void add(int nspace, const RankSet& ranks) { ranks_of(nspace).add(ranks); }
  void add(const Members& other);
  // Drops all but the first `most` ranges of ranks.
  void keep_ranges(std::size_t most);
  void remove(int nspace) {
    std::erase_if(sets_, [&](const auto& each) { return each.first == nspace; });
  }

  bool empty() const { return sets_.empty(); }
  bool contains(const RankId& rank) const;
  // The first rank for which `is_wanted` holds.
  template <class Predicate>
  std::optional<RankId> find_if(const Predicate& is_wanted) const {
    for (const auto& [nspace, ranks] : sets_) {
      for (const auto& [first, last] : ranks.ranges()) {
        for (std::int64_t rank = first; rank <= last; ++rank) {
          if (const RankId id{nspace, static_cast<int>(rank)}; is_wanted(id)) return id;
        }
      }
    }
    return std::nullopt;
  }
  // A pair for each namespace, in order.
  auto begin() const { return sets_.begin(); }
  auto end() const { return sets_.end(); }

  auto operator<=>(const Members&) const = default;  // NOLINT(modernize-use-nullptr)
  auto fields() { return std::tie(sets_); }

 private:
  RankSet& ranks_of(int nspace);

  std::vector<std::pair<int, RankSet>> sets_;
};

// A rank may speak on both: an Open MPI program that also uses libupmi does.
enum class Protocol : std::uint8_t { pmi, pmix, last = pmix };

enum class WaitKind : std::uint8_t {
  barrier,  // PMIx calls it a fence.
  connect,
  disconnect,
  construct,  // A PMIx group.
  destruct,
  start,  // A parent waits inside MPI for its children to initialise.
  // One rank waits in these alone. They are never opened as barriers, and only name the wait.
  lookup,
  read,
  last = read,
};

struct BarrierId {
  int nspace = 0;
  Protocol protocol = Protocol::pmi;
  std::uint32_t generation = 0;
  // The barriers of a whole namespace count from 1, and list no members. Any other has number 0:
  // its members can be in only one at a time that is like it.
  std::uint32_t number = 0;
  WaitKind kind = WaitKind::barrier;
  std::string name;  // Of the group, or of what is looked up.
  Members members;
  std::uint32_t attempt = 0;  // How often it has failed, as by a timeout.

  bool is_whole() const { return number != 0; }
  bool holds(const RankId& rank) const {
    return is_whole() ? rank.nspace == nspace : members.contains(rank);
  }
  std::vector<int> namespaces() const;

  auto operator<=>(const BarrierId&) const = default;  // NOLINT(modernize-use-nullptr)
};

std::string describe(const RankId& id);
std::string describe(const RankSet& ranks, int nspace);
std::string describe(const Members& members);
std::string describe(const BarrierId& barrier);

}  // namespace upmi
