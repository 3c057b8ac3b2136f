// Which ranks share a node.
#pragma once

#include <upmi/upmi.h>

#include <map>
#include <vector>

namespace upmi::client {

class Locality {
 public:
  // Ranks with equal labels, be they node numbers or host names, share a node.
  template <class Label>
  Locality(const std::vector<Label>& label_of_rank, int rank) {
    std::map<Label, int> nodes;
    for (const Label& label : label_of_rank) {
      node_of_rank_.push_back(nodes.try_emplace(label, nodes.size()).first->second);
    }
    facts_.node = node_of_rank_[rank];
    facts_.node_count = static_cast<int>(nodes.size());
    for (int peer = 0; peer < static_cast<int>(node_of_rank_.size()); ++peer) {
      if (node_of_rank_[peer] != facts_.node) continue;
      if (peer == rank) facts_.local_rank = facts_.local_size;
      local_ranks_.push_back(peer);
      ++facts_.local_size;
    }
    facts_.local_ranks = local_ranks_.data();
    facts_.node_of_rank = node_of_rank_.data();
  }
  Locality(const Locality&) = delete;
  Locality& operator=(const Locality&) = delete;

  const upmi_locality& facts() const { return facts_; }

 private:
  std::vector<int> node_of_rank_;
  std::vector<int> local_ranks_;
  upmi_locality facts_{};
};

}  // namespace upmi::client
