// Samples the stacks of one host's ranks. This is the only header that other folders need.
//
//   event loop       StackSampler     queues orders, and delivers their results
//   sampler thread   HostSampler      carries out one order at a time
//                    Unwinder         has the process upmi-stacks turn captures into frames
//   a thread a rank  ProcessSampler   captures the registers and stack of each of its threads
//                    CallTimer        measures how long it has been blocked in an MPI call
//   tracer threads   Tracer           stops one thread with ptrace, if nothing gentler will do
//
// Each level waits for the one below only until a deadline, and catches its exceptions. A rank that
// cannot be sampled is reported as silent and as at work, so no fault here can end a job.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <variant>

#include "server/engine/actions.hpp"
#include "server/io/loop.hpp"

namespace upmi::look {

// Owns the sampler thread. The supervisor calls it, on the loop's thread, and no call blocks.
// It uses no io::Worker, since even the destruction of a HostSampler can block.
class StackSampler {
 public:
  using Order = std::variant<engine::SampleStacks, engine::FindLines>;
  // The loop calls one of these for each order. They must not destroy the StackSampler.
  struct Hooks {
    std::function<void(engine::StackReport)> sampled;                    // After SampleStacks.
    std::function<void(std::uint32_t serial, Whereabouts)> lines_found;  // After FindLines.
  };

  // Throws std::runtime_error if there is no thread or descriptor to be had.
  StackSampler(io::Loop& loop, std::string host_name, Hooks hooks);
  StackSampler(const StackSampler&) = delete;
  StackSampler& operator=(const StackSampler&) = delete;
  // Drops all orders, and does not wait. The thread finishes its current order, removes its
  // breakpoints and ends upmi-stacks. Another StackSampler may be made meanwhile.
  ~StackSampler();

  void carry_out(Order order);

  // The pid of upmi-stacks, which is a child of this process but belongs to no rank; or 0.
  int unwinder_pid() const;

  // Whoever reaps this process's children also hears when a traced thread stops, and says so here.
  static void notice_stop(int tid);

 private:
  struct Queues;

  void deliver();

  Hooks hooks_;
  io::Doorbell doorbell_;
  std::shared_ptr<Queues> queues_;
};

}  // namespace upmi::look
