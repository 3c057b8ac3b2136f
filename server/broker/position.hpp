// A broker's place in the tree.
#pragma once

#include <cstdint>
#include <numeric>
#include <string>
#include <vector>

#include "libupmi/base/text.hpp"
#include "server/engine/tree_shape.hpp"
#include "server/job/cluster.hpp"

namespace upmi::broker {

// Where the other brokers are.
enum class Reach : std::uint8_t {
  this_host,
  // The launcher says that they are on other hosts, which may yet be one machine.
  probably_elsewhere,
  elsewhere,
  last = elsewhere,
};

struct TreePosition {
  engine::TreeShape tree;
  int self = 0;
  std::string host;
  TreeOptions options;
  Reach reach = Reach::this_host;

  bool is_root() const { return self == 0; }
  int parent() const { return tree.parent_of(self); }
  bool is_parent(int neighbour) const { return neighbour < self; }

  std::vector<int> children() const {
    std::vector<int> numbers(tree.child_count(self));
    std::iota(numbers.begin(), numbers.end(), tree.first_child(self));
    return numbers;
  }

  std::vector<int> neighbours() const {
    std::vector<int> numbers = children();
    if (!is_root()) numbers.push_back(parent());
    return numbers;
  }
};

// "broker 2 on node1".
inline std::string describe_broker(int number, std::string_view host) {
  return concat("broker ", number, " on ", printable(host));
}

}  // namespace upmi::broker
