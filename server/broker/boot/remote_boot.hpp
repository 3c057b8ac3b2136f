// A remote broker's side of the exchange in greeting.hpp.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "server/broker/boot/greeting.hpp"
#include "server/broker/wire_up.hpp"

namespace upmi::broker {

// It does no I/O of its own. Until the tree is up, its owner passes whatever is thrown to fail().
class RemoteBoot {
 public:
  // Greets the root at once.
  RemoteBoot(io::Clock& clock, WireUp& wire_up, Greeting greeting,
             std::function<void(const BootMessage&)> tell_root);

  void hear(const BootMessage& message);
  // The login has closed, so the root has ended the launch or is gone.
  void login_ended() { state_ = State::over; }
  void fail(std::string_view why);

  // Whether to exit, with status 1. It means nothing once the tree is up.
  bool is_over() const { return state_ == State::over; }

 private:
  enum class State : std::uint8_t { booting, failed, over };

  void take_position(const Assignment& given);

  WireUp& wire_up_;
  std::string slurm_node_;
  std::function<void(const BootMessage&)> tell_root_;
  State state_ = State::booting;
  std::optional<TreePosition> position_;
  std::unique_ptr<io::Alarm> patience_;
};

}  // namespace upmi::broker
