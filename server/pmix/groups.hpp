// Turns the names in a collective request into ranks. A name is a namespace's or a PMIx group's.
//
// Groups that have no member in common may share a name. libpmix's server knows a group by its name
// alone, and would mix their members up. So it gets an alias, which depends on the members too.
//
// A group may also stand for its members in another collective. libpmix mostly takes such a name
// for a namespace that has yet to come, and waits for ever. So it gets the members themselves.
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
  // What libpmix is to get in place of the request's names. `members` is from members_of().
  wire::Changes changes_for(const wire::Request& request, const Members& members) const;
  // Call for each barrier that has succeeded.
  void note_release(const BarrierId& barrier);
  // Forgets the groups that have no member left once that namespace is gone.
  void drop_namespace(int nspace);

 private:
  bool add_from_namespace(int nspace, std::uint32_t rank, Members& members) const;
  bool add_from_group(const wire::Proc& proc, const RankId& caller, Members& members) const;

  const Context& context_;
  std::multimap<std::string, Members> groups_;
};

}  // namespace upmi::pmix
