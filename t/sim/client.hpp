// One simulated rank's PMI library: turns steps into bytes, and shows the replies to the oracle.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "t/sim/oracle.hpp"

namespace upmi::sim {

class Client {
 public:
  Client(int rank, int size, Oracle& oracle) : rank_(rank), size_(size), oracle_(oracle) {}

  // Empty if the fast path needs no word with the server.
  std::string request(const Step& step);
  void sent(const Step& step);
  void hear(const Step& step, const engine::Reply& reply);

 private:
  std::string pmi1_request(const Step& step) const;
  std::string pmi2_request(const Step& step) const;
  std::optional<std::string_view> find_mapped(std::string_view key) const;

  int rank_;
  int size_;
  Oracle& oracle_;
  Wire wire_ = Wire::pmi1;
  std::vector<Step> batch_;
  bool mapped_ = false;
  std::vector<std::shared_ptr<const engine::SharedBytes>> segments_;
};

}  // namespace upmi::sim
