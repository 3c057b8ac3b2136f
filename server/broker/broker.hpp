// One broker of the tree, from the end of the wire-up to the end of the launch.
//
// A broker knows no job. It carries *runs*. A run is one attempt at a job: it spans the whole tree,
// has a part on every broker, and is thrown away when it is over.
//
//   root                        every other broker
//   begin_run(plan)      ->     makes its part of the run
//                       <->     the parts send each other messages
//   end_run()                   end_run()
//   begin_run(plan)      ->     ... as often as the root likes
//   dismiss()            ->     exits
//
// Beside the runs, it carries the messages of the InquiryRelay.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string_view>

#include "server/broker/links.hpp"

namespace upmi::broker {

// Numbers the runs, and sees that a run hears only its own messages. It takes the links over from
// the wire-up, does no I/O of its own, and is used only on the loop's thread.
class Broker final : LinkUser {
 public:
  // Makes this broker's part of a run. The caller owns that part, and keeps it until end_run().
  // Returns null if the plan makes no sense.
  using MakeRun = std::function<LinkUser*(std::string_view plan)>;

  using HearInquiry = std::function<void(std::string_view message)>;

  Broker(
      Links& links, MakeRun make_run, HearInquiry hear_inquiry = [](std::string_view) {});

  // --- For the process

  // Only the root calls these two, and only once every broker that it can reach has ended its part
  // of the last run. Messages of that run may still be on their way.
  void begin_run(std::string_view plan);
  void dismiss();
  // This broker's part of the run is over, and hears nothing more.
  void end_run();

  bool has_run() const { return run_ != nullptr; }
  // No further run will come. A broker that has lost its parent dismisses itself and those below.
  bool is_dismissed() const { return dismissed_; }
  // A broker outlives its children, so the root is the last to exit.
  bool may_exit() const { return dismissed_ && !links_.any_child_left(); }

  // The peer hears this whether or not it has a run.
  void send_inquiry(int peer, std::string_view message);

  // --- For the run. The methods are those of Links.

  const Links& links() const { return links_; }
  const TreePosition& position() const { return links_.position(); }
  void send(int peer, std::string_view message);
  void send_to_children(std::string_view message);
  void drop(int peer, std::string_view why) { links_.drop(peer, why); }
  void lower_patience(Duration extra) { links_.lower_patience(extra); }
  void stop_relying_on(int child) { links_.stop_relying_on(child); }

 private:
  void receive(int peer, std::string_view message) override;
  void lose(int peer, const Loss& loss) override;
  void notice(std::string_view text) override;
  void dismiss_if_orphaned();

  Links& links_;
  MakeRun make_run_;
  HearInquiry hear_inquiry_;
  LinkUser* run_ = nullptr;
  std::uint32_t run_number_ = 0;  // Of the latest run. Every broker counts the same runs.
  std::map<int, Loss> losses_;    // By peer.
  bool dismissed_ = false;
};

}  // namespace upmi::broker
