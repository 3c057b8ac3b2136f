#include "server/broker/boot/remote_boot.hpp"

#include "libupmi/base/overloaded.hpp"

namespace upmi::broker {
namespace {

// How long a failure may take to reach the root through the login.
constexpr std::chrono::seconds report_time{2};

}  // namespace

RemoteBoot::RemoteBoot(io::Clock& clock, WireUp& wire_up, Greeting greeting,
                       std::function<void(const BootMessage&)> tell_root)
    : wire_up_(wire_up),
      slurm_node_(greeting.slurm_node),
      tell_root_(std::move(tell_root)),
      patience_(clock.make_alarm([this] { state_ = State::over; })) {
  tell_root_(std::move(greeting));
}

void RemoteBoot::hear(const BootMessage& message) {
  if (state_ != State::booting || wire_up_.tree_is_up()) return;
  std::visit(Overloaded{
                 [&](const Assignment& assignment) { take_position(assignment); },
                 [&](const Introduction& other) {
                   if (wire_up_.awaits_cards()) wire_up_.meet(other.broker, other.card);
                 },
                 [&](const Go& /*go*/) {
                   if (wire_up_.awaits_cards()) wire_up_.connect({});
                 },
                 [&](const BootFailure& failure) { throw std::runtime_error(failure.text); },
                 [&](const auto& /*other*/) {},
             },
             message);
}

void RemoteBoot::take_position(const Assignment& given) {
  if (position_ || (!given.slurm_node.empty() && given.slurm_node != slurm_node_)) return;
  position_ = {
      {given.brokers, given.options.fanout}, given.self, given.host, given.options, given.reach};
  tell_root_(Introduction{given.self, wire_up_.listen(*position_)});
}

// A broker that fails stays, with its links open, until the root ends the login. If it left at
// once, its neighbours would report losing it, and their reports might reach the root before the
// real cause. A second failure, such as a signal, ends the wait.
void RemoteBoot::fail(std::string_view why) {
  if (state_ != State::booting) {
    state_ = State::over;
    return;
  }
  state_ = State::failed;
  wire_up_.give_up();
  patience_->start(report_time);
  tell_root_(BootFailure{std::string(why), position_ ? position_->host : slurm_node_});
}

}  // namespace upmi::broker
