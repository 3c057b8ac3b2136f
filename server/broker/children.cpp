#include "server/broker/children.hpp"

#include <algorithm>
#include <utility>

namespace upmi::broker {

using engine::Engine;

Cause host_lost(int broker, const std::string& host, std::string_view why) {
  return {CauseKind::host_lost, 1, concat("lost ", describe_broker(broker, host), ": ", why), host};
}

Children::Children(Broker& broker, const Rules& rules, Hooks hooks)
    : broker_(broker), rules_(rules), hooks_(std::move(hooks)) {}

void Children::send(engine::ToChildren down) {
  // A job that is being killed has nothing left to lose, and its verdict should not wait long.
  const auto* order = std::get_if<engine::Order>(&down.message);
  if (order != nullptr && order->limits_wait()) {
    broker_.lower_patience(order->allows_grace() ? rules_.grace : Duration{});
  }
  // A job that has succeeded waits for its last output, but a spare host has none.
  if (order != nullptr && order->event == engine::HostEvent::drain) {
    for (const int child : broker_.position().children()) {
      if (!hooks_.has_had_ranks(child)) broker_.stop_relying_on(child);
    }
  }
  const std::string bytes = encode_downward(std::move(down.message));
  if (down.only) return broker_.send(*down.only, bytes);
  broker_.send_to_children(bytes);
}

void Children::receive(int child, std::string_view bytes) {
  std::optional<Upward> message = decode_upward(bytes);
  if (!message) return broker_.drop(child, sent_nonsense);
  const Overloaded by_kind{
      [&](engine::Up& up) {
        hooks_.tell_engine([&](Engine& engine) { engine.from_child(child, std::move(up)); });
      },
      [&](Output& lines) { take_output(child, lines); },
      [&](InputTaken& taken) { hooks_.input_taken(taken); },
      [&](ForNextRun& note) { hooks_.note_for_next_run(note); },
      [&](Done& done) {
        if (!output_loss_) output_loss_ = std::move(done.loss);
        done_.insert(child);
      },
  };
  std::visit(by_kind, *message);
}

void Children::lose(int child, const Loss& loss) {
  LostBroker lost{child};
  // The run needs nothing more of a child that has sent Done.
  if (done_.insert(child).second) {
    const Cause cause = explain(child, loss);
    hooks_.tell_engine([&](Engine& engine) {
      if (!engine.lose_child(child, cause)) return;
      lost.time_to_notice = loss.time_to_notice;
      if (!output_loss_) output_loss_ = cause;
    });
  }
  hooks_.note_for_next_run(lost);
}

Cause Children::explain(int child, const Loss& loss) const {
  const std::string& host = broker_.links().host_of(child);
  // Not CauseKind::host_lost, which would take the blame from a rank. The host's ranks have run on,
  // so no other rank has failed for want of them.
  if (loss.is_held_up) {
    return {CauseKind::launcher_failed, 1,
            concat(describe_broker(child, host), " is held up: ", loss.why,
                   "; check its file systems. It kills its ranks when it wakes"),
            host};
  }
  // Silence does not tell which end of a link is cut off. A host that is still heard does.
  const TreePosition& own = broker_.position();
  const std::vector<int> silent = broker_.links().all_distant_peers_if_silent();
  if (!own.is_root() || std::ranges::count(silent, child) == 0) {
    return host_lost(child, host, loss.why);
  }
  const std::string launcher = concat("the launcher on ", printable(own.host));
  if (silent.size() > 1) {
    return {CauseKind::host_lost, 1,
            concat(launcher, " is cut off from all other hosts: ", loss.why), own.host};
  }
  return {CauseKind::host_lost, 1,
          concat("lost contact between ", launcher, " and ", printable(host),
                 ", of which either may be at fault: ", loss.why)};
}

void Children::notice(std::string_view text) {
  if (rules_.notice_after) hooks_.sink().say(text);
}

bool Children::are_done() const {
  const TreePosition& own = broker_.position();
  return std::ssize(done_) == own.tree.child_count(own.self);
}

void Children::take_output(int child, const Output& lines) {
  const auto author =
      lines.only_notices ? output::Author::upmi() : output::Author::of_broker(child, lines.turn);
  hooks_.sink().write(lines.stream, author, lines.bytes);
  owed_[child][output::index_of(lines.stream)] += lines.bytes.size();
  repay(child);
}

void Children::repay() {
  for (const auto& [child, owed] : owed_) repay(child);
}

// Credit goes back in large sums, and only while the sink has room. That is the back-pressure.
void Children::repay(int child) {
  for (const output::Stream stream : output::streams) {
    std::size_t& owed = owed_[child][output::index_of(stream)];
    if (owed < output_window / 4 || hooks_.sink().full(stream)) continue;
    broker_.send(child, encode_downward(Credit{stream, std::exchange(owed, 0)}));
  }
}

}  // namespace upmi::broker
