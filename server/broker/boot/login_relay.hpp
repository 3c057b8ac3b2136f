// A relay's side of the exchange in greeting.hpp: logs in to other hosts for the root.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "server/broker/boot/greeting.hpp"
#include "server/broker/boot/login_process.hpp"
#include "server/job/verdict.hpp"

namespace upmi::broker {

// Owns one LoginProcess for each host that the root names. It decides nothing, and passes all lines
// on unread. Its process runs no rank, so that no sweep for strays finds these logins. remote.cpp
// calls it, on the loop's thread.
class LoginRelay {
 public:
  LoginRelay(io::Loop& loop, std::function<void(const BootMessage&)> tell_root);

  void hear(const BootMessage& message);
  void child_exited(int pid, const Exit& exit);

  bool has_logins() const { return !hosts_by_pid_.empty(); }
  // Runs the loop until all logins have ended.
  void close();

 private:
  void open(const OpenLogin& request);
  LoginProcess* login_to(const std::string& host);

  io::Loop& loop_;
  std::function<void(const BootMessage&)> tell_root_;
  process::ProcessCloner cloner_;
  std::map<std::string, LoginProcess> logins_;  // By host.
  std::map<int, std::string> hosts_by_pid_;     // Of the logins that are still running.
};

}  // namespace upmi::broker
