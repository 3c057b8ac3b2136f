// Broker 0's part of a run: the same root as on one host, with other hosts below it.
#pragma once

#include <functional>
#include <string_view>

#include "server/broker/children.hpp"
#include "server/broker/input_relay.hpp"
#include "server/launch/root.hpp"

namespace upmi::broker {

// The Leader owns it, and the Broker calls the methods of LinkUser. All calls are on the loop's
// thread. The ranks start once the loop runs.
class RootRun final : public LinkUser {
 public:
  // What it refers to must outlive the run.
  struct Setup {
    io::Loop& loop;
    Broker& broker;
    launch::UserSide& user;
    const Job& job;
    std::function<void(int pid, const Exit&)> other_child_exited;
    std::function<void(const ForNextRun&)> note_for_next_run;
  };

  explicit RootRun(Setup setup);

  launch::Root& root() { return root_; }

  void receive(int child, std::string_view bytes) override { children_.receive(child, bytes); }
  void lose(int child, const Loss& loss) override { children_.lose(child, loss); }
  void notice(std::string_view text) override { children_.notice(text); }

 private:
  InputRelay input_;
  Children children_;
  launch::Root root_;
};

}  // namespace upmi::broker
