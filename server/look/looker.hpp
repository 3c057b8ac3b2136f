// Looks at one host's ranks for the loop, on a thread of its own, so that no verdict waits for it.
#pragma once

#include <functional>
#include <memory>

#include "server/engine/actions.hpp"
#include "server/io/loop.hpp"

namespace upmi::look {

class Looker {
 public:
  // The loop calls these, once for each order.
  struct Hooks {
    std::function<void(engine::Sighting)> looked;
    std::function<void(std::uint32_t serial, Whereabouts)> located;
  };

  // Throws std::runtime_error.
  Looker(io::Loop& loop, std::string host_name, Hooks hooks);
  Looker(const Looker&) = delete;
  Looker& operator=(const Looker&) = delete;
  // Does not wait for the thread, which ends with the order that it is at.
  ~Looker();

  void carry_out(engine::LookAt order);
  void carry_out(engine::Locate order);

  // Of its helper, which is this process's child, but no rank's.
  int helper_pid() const;

 private:
  struct Desk;

  void deliver();

  Hooks hooks_;
  io::Doorbell doorbell_;
  std::shared_ptr<Desk> desk_;
};

}  // namespace upmi::look
