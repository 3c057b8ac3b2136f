#include "server/broker/branch.hpp"

#include "server/broker/surroundings.hpp"
#include "server/io/pipe.hpp"
#include "server/io/signals.hpp"
#include "server/launch/root.hpp"

namespace upmi::broker {
namespace {

using engine::Engine;

Cause host_lost(int broker, const std::string& host, std::string_view why) {
  return {CauseKind::host_lost, 1, concat("lost ", describe_broker(broker, host), ": ", why), host};
}

}  // namespace

Branch::Branch(io::Loop& loop, const TreePosition& position, Links& links, Start start,
               std::function<void(int pid, const Exit&)> other_child_exited)
    : loop_(loop), position_(position), links_(links), job_(std::move(start.job).value_or(Job{})) {
  if (position.is_root()) {
    console_.emplace(loop, [this] { on_room(); });
  } else {
    uplink_.emplace(
        loop, [this](const Upward& message) { send_up(message); }, [this] { on_room(); });
  }
  const bool moved = start.surroundings && !position.is_root();
  std::string directory = moved ? adopt(*start.surroundings, job_.spec) : "";
  supervisor_.emplace(
      loop, job_,
      supervisor::Supervisor::Setup{position.tree, position.self, position.host,
                                    std::move(directory), process::own_environment(),
                                    connect_input()},
      sink(),
      supervisor::Supervisor::Hooks{
          .conclude = [this](Verdict verdict) { verdict_ = std::move(verdict); },
          .to_parent = [this](engine::Up message) { send_up(std::move(message)); },
          .to_children =
              [this](engine::ToChildren down) {
                const std::string bytes = encode_downward(std::move(down.message));
                if (down.only) return links_.send(*down.only, bytes);
                links_.send_to_children(bytes);
              },
          .other_child_exited = std::move(other_child_exited),
          .while_busy = [this](const auto& work) { links_.keep_alive_during(work); }});
}

output::Sink& Branch::sink() {
  if (console_) return *console_;
  return uplink_.value();
}

// Returns what the rank that reads standard input is to get, if it runs here.
Descriptor Branch::connect_input() {
  if (!job_.spec.stdin_rank) return {};
  input_host_ = job_.placement.host_of(*job_.spec.stdin_rank);
  if (position_.is_root()) {
    if (input_host_ == position_.self) return io::copy_of_stdin();
    input_reader_.emplace(loop_, [this](std::string piece) { route_input({std::move(piece)}); });
  }
  if (input_host_ != position_.self) return {};
  io::Pipe pipe = io::Pipe::open();
  input_writer_.emplace(loop_, std::move(pipe.writer), [this] { send_up(InputTaken{}); });
  return std::move(pipe.reader);
}

void Branch::route_input(Input input) {
  if (input_writer_)
    return input.bytes.empty() ? input_writer_->close() : input_writer_->write(input.bytes);
  const int child = position_.tree.next_hop(position_.self, input_host_);
  if (child >= 0) links_.send(child, encode_downward(std::move(input)));
}

void Branch::from_parent(Downward message) {
  std::visit(
      Overloaded{
          [&](engine::Down& down) {
            supervisor_->tell([&](Engine& engine) { engine.from_parent(std::move(down)); });
          },
          [&](Credit& credit) { uplink_.value().credit(credit); },
          [&](Input& input) { route_input(std::move(input)); },
          [&](Goodbye& /*goodbye*/) { dismissed_ = true; },
          [&](Start& /*start*/) { links_.drop(position_.parent(), "it started the job twice"); },
      },
      message);
}

void Branch::from_child(int child, Upward message) {
  std::visit(
      Overloaded{
          [&](engine::Up& up) {
            supervisor_->tell([&](Engine& engine) { engine.from_child(child, std::move(up)); });
          },
          [&](Output& output) {
            sink().write(output.stream, output.bytes);
            owed_[child][output::index_of(output.stream)] += output.bytes.size();
            repay(child);
          },
          [&](InputTaken& taken) { input_reader_ ? input_reader_->read_next() : send_up(taken); },
          [&](Done& done) {
            if (!output_loss_) output_loss_ = std::move(done.loss);
            children_done_.insert(child);
            links_.send(child, encode_downward(Goodbye{}));
          },
          [&](Ready& /*ready*/) { links_.drop(child, "it reported in twice"); },
      },
      message);
}

void Branch::repay(int child) {
  for (const output::Stream stream : output::streams) {
    std::size_t& owed = owed_[child][output::index_of(stream)];
    if (owed < Uplink::window / 4 || sink().full(stream)) continue;
    links_.send(child, encode_downward(Credit{stream, std::exchange(owed, 0)}));
  }
}

void Branch::on_room() {
  if (const auto failure = console_ ? console_->reason_to_end_job() : std::nullopt) fail(*failure);
  for (const auto& [child, owed] : owed_) repay(child);
  supervisor_->output_has_room();
}

void Branch::lose(int peer, std::string_view why) {
  const Cause cause = host_lost(peer, links_.card_of(peer).host, why);
  if (peer > position_.self) {
    if (!children_done_.insert(peer).second) return;
    if (!output_loss_) output_loss_ = cause;
    return supervisor_->tell([&](Engine& engine) { engine.lose_child(peer, cause); });
  }
  // A parent that has all our output may exit before its goodbye is out.
  if (!done_) parent_loss_ = cause.text;
  dismissed_ = true;
  uplink_.value().cut();
  supervisor_->tell([](Engine& engine) { engine.from_parent(engine::End{true}); });
}

void Branch::fail(const Cause& cause) {
  supervisor_->tell([&](Engine& engine) { engine.fail(cause); });
}

void Branch::signalled(int signal, bool through_front) {
  if (console_ && is_terminating(signal)) console_->hurry(launch::interruption(signal));
  supervisor_->signalled(signal, through_front);
}

void Branch::front_lost() {
  if (!console_) return fail(host_lost(position_.self, position_.host, "it was killed"));
  console_->hurry(launch::front_killed(position_.host));
  fail(launch::front_killed(position_.host));
}

bool Branch::output_complete() const {
  return supervisor_->output_passed_on() &&
         std::ssize(children_done_) == position_.tree.child_count(position_.self);
}

int Branch::finish(ReportFile& report) {
  // Waiting for the children to go makes the root the last to exit.
  const auto children_gone = [&] { return !links_.any_child_left(); };
  if (console_) {
    loop_.run_until([&] { return verdict_.has_value(); });
    const int status = launch::deliver_verdict(
        loop_, *console_, report, job_, verdict_.value(),
        {[this] { return output_complete(); }, [this] { return output_loss_; }});
    loop_.run_until(children_gone);
    return status;
  }
  loop_.run_until([&] { return output_complete() && uplink_.value().empty(); });
  done_ = true;
  send_up(Done{output_loss_});
  loop_.run_until([&] { return dismissed_ && children_gone(); });
  // The root speaks for the job. If it is the one that was lost, its first child does.
  if (parent_loss_ && position_.self == 1)
    throw std::runtime_error(*parent_loss_ + "; killed the ranks");
  return parent_loss_ ? 1 : 0;
}

}  // namespace upmi::broker
