// Deals the scenario's strikes.
#pragma once

#include <string>
#include <vector>

#include "t/sim/runs/ssh_logins.hpp"

namespace upmi::sim {

// The launcher owns it. It tells the oracle of every host that it harms.
class Faults {
 public:
  Faults(Stage& stage, SshLogins& logins, Action signal_launcher);

  // The launcher takes its next step: see Strike.
  void take_step();

 private:
  void deal(const Strike& strike);
  void excuse_subtree_on_waking(const std::string& host, Duration length);
  void cut_off(const std::string& host, int island);
  void cut_off_rack(const std::string& host);
  // In the latest tree, with that host first.
  std::vector<std::string> subtree_of(const std::string& host) const;

  Stage& stage_;
  SshLogins& logins_;
  Action signal_launcher_;
  int step_ = 0;
  int last_island_ = 0;
};

}  // namespace upmi::sim
