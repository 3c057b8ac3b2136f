// A broker's place in the tree, and the card by which its neighbours find it there.
#pragma once

#include <cstdint>
#include <numeric>
#include <string>
#include <string_view>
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

// "broker 2 on node1".
inline std::string describe_broker(int number, std::string_view host) {
  return concat("broker ", number, " on ", printable(host));
}

struct TreePosition {
  engine::TreeShape tree;
  int self = 0;
  std::string host;
  TreeOptions options;
  Reach reach = Reach::this_host;

  std::string name() const { return describe_broker(self, host); }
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

// Brokers work only with their own release. The last part counts changes within one.
constexpr std::string_view protocol_version = UPMI_RELEASE "/12";

// What a broker tells its neighbours at bootstrap. It holds no secret.
struct Card {
  std::string host;
  std::vector<std::string> endpoints;  // The likeliest first. None if the broker has no children.
  std::string public_key;
  std::string network;    // Its network_id().
  bool is_local = false;  // The endpoints can be reached only within that network.
};

}  // namespace upmi::broker
