// The shape of the tree: host 0 is the root, and each host has up to `fanout` children.
#pragma once

#include <algorithm>
#include <cstdint>
#include <set>

namespace upmi::engine {

struct TreeShape {
  int hosts = 1;
  int fanout = 2;

  int parent_of(int host) const { return (host - 1) / fanout; }

  int depth_of(int host) const { return host == 0 ? 0 : 1 + depth_of(parent_of(host)); }

  // The children of `host` are [first_child(host), first_child(host + 1)).
  int first_child(int host) const {
    return static_cast<int>(std::min<std::int64_t>(std::int64_t{host} * fanout + 1, hosts));
  }
  int child_count(int host) const { return first_child(host + 1) - first_child(host); }

  std::set<int> self_and_children(int host) const {
    std::set<int> all{host};
    for (int child = first_child(host); child < first_child(host + 1); ++child) all.insert(child);
    return all;
  }

  // The child of `host` on the way to `target`, or -1 if that is not below it.
  int next_hop(int host, int target) const {
    if (target >= hosts) return -1;
    while (target > host && parent_of(target) != host) target = parent_of(target);
    return target > host ? target : -1;
  }

  // Visits `host` and every host below it.
  template <class Visitor>
  void walk(int host, const Visitor& visit) const {
    for (int first = host, end = host + 1; first < end;
         first = first_child(first), end = first_child(end)) {
      for (int each = first; each < end; ++each) visit(each);
    }
  }
};

}  // namespace upmi::engine
