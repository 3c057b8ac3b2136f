// The part of a run on any broker but the root: output and news go up to the parent.
#pragma once

#include <optional>
#include <string_view>

#include "server/broker/children.hpp"
#include "server/broker/input_relay.hpp"
#include "server/broker/uplink.hpp"
#include "server/supervisor/supervisor.hpp"

namespace upmi::broker {

// The Follower owns it, and the Broker calls the methods of LinkUser. All calls are on the loop's
// thread. The ranks start once the loop runs.
class BranchRun final : public LinkUser {
 public:
  // `broker` must outlive the run.
  BranchRun(io::Loop& loop, Broker& broker, Job job, supervisor::Workplace workplace);

  void receive(int peer, std::string_view bytes) override;
  void lose(int peer, const Loss& loss) override;
  void notice(std::string_view text) override { children_.notice(text); }

  const Job& job() const { return job_; }
  supervisor::Supervisor& supervisor() { return supervisor_; }
  // Both throw std::runtime_error on a host that has had no rank. Its broker can simply exit, and
  // the job then goes on without it.
  void front_lost();
  void shutting_down();

  // Whether the run is over on this host, and on all that are below it and not lost.
  bool is_over() const;
  // Call then, with the new port if this broker keeps one. Returns this broker's status.
  int finish(std::optional<int> fresh_port);

 private:
  void send_up(const Upward& message) { broker_.send(own_.parent(), encode_upward(message)); }
  void exit_if_spare(std::string_view why) const;
  void uplink_has_room();
  void hear_parent(std::string_view bytes);
  void lose_parent(const Loss& loss);

  Broker& broker_;
  const TreePosition& own_;
  Job job_;
  Uplink uplink_;
  InputRelay input_;
  Children children_;
  supervisor::Supervisor supervisor_;
  std::optional<Cause> parent_loss_;
};

}  // namespace upmi::broker
