#include "server/broker/job_run.hpp"

#include <algorithm>

#include "server/broker/uplink.hpp"
#include "server/io/pipe.hpp"

namespace upmi::broker {

using engine::Engine;

Cause host_lost(int broker, const std::string& host, std::string_view why) {
  return {CauseKind::host_lost, 1, concat("lost ", describe_broker(broker, host), ": ", why), host};
}

JobRun::Supervisor::Setup JobRun::supervisor_setup() {
  supervisor::RankInputs inputs;
  for (const int rank : input_ranks(setup_.job.spec, setup_.job.placement, position().self))
    inputs[rank] = open_input();
  return {position().tree, position().self, position().host, setup_.workplace, std::move(inputs)};
}

JobRun::Supervisor::Hooks JobRun::supervisor_hooks() {
  const auto to_children = [this, &links = setup_.links](engine::ToChildren down) {
    // A job that is being killed has nothing left to lose, and its verdict should not wait long.
    const auto* order = std::get_if<engine::Order>(&down.message);
    if (order != nullptr && order->kills()) {
      links.lower_patience(order->allows_grace() ? setup_.job.spec.rules.grace : Duration{});
    }
    const std::string bytes = encode_downward(std::move(down.message));
    if (down.only) return links.send(*down.only, bytes);
    links.send_to_children(bytes);
  };
  return {.to_children = to_children, .other_child_exited = setup_.other_child_exited};
}

void JobRun::receive(int peer, std::string_view bytes) {
  if (peer < position().self) {
    if (auto message = decode_downward(bytes)) return from_parent(std::move(*message));
  } else if (auto message = decode_upward(bytes)) {
    return from_child(peer, std::move(*message));
  }
  setup_.links.drop(peer, "it sent a message that makes no sense");
}

void JobRun::notice(std::string_view text) {
  if (setup_.job.spec.rules.notice_after) sink().say(text);
}

// Silence does not tell which end of a link is cut off. A host that is still heard does.
Cause JobRun::explain_loss(int peer, std::string_view why) const {
  const std::string& host = setup_.links.host_of(peer);
  const std::vector<int> silent = setup_.links.all_distant_peers_if_silent();
  if (!position().is_root() || std::ranges::count(silent, peer) == 0)
    return host_lost(peer, host, why);
  const std::string own = printable(position().host);
  if (silent.size() > 1) {
    return {CauseKind::host_lost, 1,
            concat("the launcher on ", own, " is cut off from all other hosts: ", why),
            position().host};
  }
  return {CauseKind::host_lost, 1,
          concat("lost contact between the launcher on ", own, " and ", printable(host),
                 ", of which either may be at fault: ", why)};
}

void JobRun::lose(int peer, std::string_view why) {
  const Cause cause = explain_loss(peer, why);
  if (peer < position().self) return lose_parent(cause);
  // A child that has sent Done is expected to go.
  if (children_done_.contains(peer)) return;
  children_done_.insert(peer);
  supervisor().tell([&](Engine& engine) {
    if (engine.lose_child(peer, cause) && !output_loss_) output_loss_ = cause;
  });
}

void JobRun::from_child(int child, Upward message) {
  std::visit(
      Overloaded{
          [&](engine::Up& up) {
            supervisor().tell([&](Engine& engine) { engine.from_child(child, std::move(up)); });
          },
          [&](Output& lines) {
            sink().write(lines.stream,
                         lines.only_notices ? output::Author::upmi()
                                            : output::Author::of_broker(child, lines.turn),
                         lines.bytes);
            owed_[child][output::index_of(lines.stream)] += lines.bytes.size();
            repay(child);
          },
          [&](InputTaken& taken) { note_input_taken(taken.pieces); },
          [&](Done& done) {
            if (!output_loss_) output_loss_ = std::move(done.loss);
            // The script's next command goes on where the rank stopped.
            if (done.input_offset) lseek(STDIN_FILENO, *done.input_offset, SEEK_SET);
            children_done_.insert(child);
            setup_.links.send(child, encode_downward(Goodbye{}));
          },
          [&](Ready& /*ready*/) { setup_.links.drop(child, "it reported in twice"); },
      },
      message);
}

bool JobRun::children_are_done() const {
  return std::ssize(children_done_) == position().tree.child_count(position().self);
}

bool JobRun::relays_input() const {
  const Job& job = setup_.job;
  const std::optional<int> rank = job.spec.stdin_rank;
  return rank && (rank == every_rank || (job.placement.host_of(*rank) != 0 && !job.shared_input));
}

Descriptor JobRun::open_input() {
  if (relays_input()) return input_pipes_.add();
  if (const std::optional<SharedInput>& shared = setup_.job.shared_input) {
    // A FIFO whose writer is gone would block the open.
    Descriptor input(check(
        open(concat("/proc/", shared->pid, "/fd/0").c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC),
        "open the launcher's standard input (--launcher local would not need to)"));
    fcntl(input.get(), F_SETFL, 0);
    lseek(input.get(), shared->offset, SEEK_SET);
    shared_input_.reset(fcntl(input.get(), F_DUPFD_CLOEXEC, 0));
    return input;
  }
  return io::copy_of_stdin();
}

std::optional<std::int64_t> JobRun::shared_input_offset() const {
  const off_t offset = lseek(shared_input_.get(), 0, SEEK_CUR);
  return offset < 0 ? std::nullopt : std::optional<std::int64_t>(offset);
}

void JobRun::route_input(Input input) {
  const int rank = setup_.job.spec.stdin_rank.value_or(0);
  if (rank == every_rank) {
    setup_.links.send_to_children(encode_downward(input));
  } else if (const int host = setup_.job.placement.host_of(rank); host != position().self) {
    const int child = position().tree.next_hop(position().self, host);
    if (child >= 0) setup_.links.send(child, encode_downward(input));
  }
  input_pipes_.write(std::move(input.bytes));
}

void JobRun::note_input_taken(std::uint64_t pieces) {
  if (pieces > input_pieces_taken_) input_taken(input_pieces_taken_ = pieces);
}

void JobRun::repay_children() {
  for (const auto& [child, owed] : owed_) repay(child);
}

// Credit goes back in large sums, and only while the sink has room. That is the back-pressure.
void JobRun::repay(int child) {
  for (const output::Stream stream : output::streams) {
    std::size_t& owed = owed_[child][output::index_of(stream)];
    if (owed < Uplink::window / 4 || sink().full(stream)) continue;
    setup_.links.send(child, encode_downward(Credit{stream, owed}));
    owed = 0;
  }
}

}  // namespace upmi::broker
