// Looks at one host's ranks for the loop, on a thread of its own, so that no verdict waits for it.
#pragma once

#include <functional>
#include <memory>

#include "server/engine/actions.hpp"
#include "server/io/loop.hpp"

namespace upmi::look {

class StackSampler {
 public:
  // The loop calls these, once for each order.
  struct Hooks {
    std::function<void(engine::StackReport)> looked;
    std::function<void(std::uint32_t serial, Whereabouts)> located;
  };

  // Throws std::runtime_error.
  StackSampler(io::Loop& loop, std::string host_name, Hooks hooks);
  StackSampler(const StackSampler&) = delete;
  StackSampler& operator=(const StackSampler&) = delete;
  // Does not wait for the thread, which ends with the order that it is at.
  ~StackSampler();

  void carry_out(engine::SampleStacks order);
  void carry_out(engine::FindLines order);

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
