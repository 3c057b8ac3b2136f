// Turns the names in a collective request into ranks. A name is a namespace's or a PMIx group's.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "server/pmix/context.hpp"

namespace upmi::pmix {

// Knows the groups that one generation has constructed. Only its Collectives calls it.
class Groups {
 public:
  explicit Groups(const Context& context) : context_(context) {}

  // Returns nullopt if a name is unknown, or if `caller` is not among the members.
  std::optional<Members> members_of(const wire::Request& request, const RankId& caller) const;
  // Call for each barrier that has succeeded.
  void note_release(const BarrierId& barrier);
  // Forgets the groups that have no member left once that namespace is gone.
  void drop_namespace(int nspace);

 private:
  bool add_from_namespace(int nspace, std::uint32_t rank, Members& members) const;
  bool add_from_group(const wire::Proc& proc, const RankId& caller, Members& members) const;

  const Context& context_;
  // Groups that have no member in common may share a name.
  std::multimap<std::string, Members> groups_;
};

}  // namespace upmi::pmix
