#include "server/broker/branch_run.hpp"

#include <unistd.h>

#include <stdexcept>
#include <utility>

namespace upmi::broker {

using engine::Engine;

BranchRun::BranchRun(io::Loop& loop, Broker& broker, Job job, supervisor::Workplace workplace)
    : broker_(broker),
      own_(broker.position()),
      job_(std::move(job)),
      uplink_(loop, broker_, job_, [this] { uplink_has_room(); }),
      input_(loop, broker_, job_),
      children_(broker_, job_.spec.rules,
                {.tell_engine = [this](const auto& news) { supervisor_.tell(news); },
                 .has_had_ranks = [this](int child) { return supervisor_.has_had_ranks(child); },
                 .sink = [this]() -> output::Sink& { return uplink_; },
                 .input_taken = [this](const InputTaken& taken) { input_.pass_up(taken); },
                 .note_for_next_run = [this](const ForNextRun& note) { send_up(note); }}),
      supervisor_(
          loop, job_, {own_.tree, own_.self, own_.host, std::move(workplace), input_.open()},
          uplink_,
          {.to_parent = [this](engine::Up up) { send_up(std::move(up)); },
           .to_children = [this](engine::ToChildren down) { children_.send(std::move(down)); },
           .other_child_exited = [](int, const Exit&) {}}) {}

void BranchRun::receive(int peer, std::string_view bytes) {
  own_.is_parent(peer) ? hear_parent(bytes) : children_.receive(peer, bytes);
}

void BranchRun::lose(int peer, const Loss& loss) {
  own_.is_parent(peer) ? lose_parent(loss) : children_.lose(peer, loss);
}

// The supervisor still sees the run to its end, so its Done shows that the ranks are dead.
void BranchRun::front_lost() {
  exit_if_spare("was killed");
  send_up(ForNextRun{LostBroker{own_.self}});
  supervisor_.report(engine::Fact::host_lost, host_lost(own_.self, own_.host, "it was killed"));
  supervisor_.tell([](Engine& engine) { engine.ending().front_killed(); });
}

void BranchRun::shutting_down() {
  exit_if_spare("is shutting down with its host");
  send_up(ForNextRun{Shutdown{own_.self}});
}

void BranchRun::exit_if_spare(std::string_view why) const {
  if (supervisor_.roster().processes.empty())
    throw std::runtime_error(concat(own_.name(), ' ', why));
}

bool BranchRun::is_over() const {
  return supervisor_.output_passed_on() && children_.are_done() && uplink_.empty();
}

int BranchRun::finish(std::optional<int> fresh_port) {
  input_.finish();
  if (fresh_port) send_up(ForNextRun{FreshPort{*fresh_port}});
  send_up(Done{children_.output_loss()});
  if (!parent_loss_) return 0;
  // The root speaks for the job. If the root is lost, its first child does.
  if (own_.self == 1) {
    write_all(STDERR_FILENO, concat("upmi: ", parent_loss_->text, "; killed the ranks\n"));
  }
  return 1;
}

void BranchRun::uplink_has_room() {
  children_.repay();
  supervisor_.output_has_room();
}

void BranchRun::hear_parent(std::string_view bytes) {
  std::optional<Downward> message = decode_downward(bytes);
  if (!message) return broker_.drop(own_.parent(), sent_nonsense);
  const Overloaded by_kind{
      [&](engine::Down& down) {
        supervisor_.tell([&](Engine& engine) { engine.from_parent(std::move(down)); });
      },
      [&](Credit& credit) { uplink_.credit(credit); },
      [&](Input& input) { input_.pass_down(std::move(input)); },
  };
  std::visit(by_kind, *message);
}

void BranchRun::lose_parent(const Loss& loss) {
  parent_loss_ = host_lost(own_.parent(), broker_.links().host_of(own_.parent()), loss.why);
  uplink_.cut();
  supervisor_.tell([](Engine& engine) { engine.lose_parent(); });
}

}  // namespace upmi::broker
