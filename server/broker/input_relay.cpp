#include "server/broker/input_relay.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <string>
#include <utility>

#include "server/io/pipe.hpp"

namespace upmi::broker {

InputRelay::InputRelay(io::Loop& loop, Broker& broker, const Job& job, io::InputReader* reader)
    : broker_(broker),
      job_(job),
      pipes_(loop, [this](std::uint64_t pieces) { pass_up({pieces}); }),
      reader_(reader) {}

supervisor::RankInputs InputRelay::open() {
  supervisor::RankInputs inputs;
  if (reader_ != nullptr && job_.spec.stdin_rank) reader_->rewind();
  for (const int rank : input_ranks(job_.spec, job_.placement, broker_.position().self)) {
    inputs[rank] = open_for_rank();
  }
  if (reader_ != nullptr && is_relayed()) {
    reader_->begin([this](std::string piece) { pass_down({std::move(piece)}); });
  }
  return inputs;
}

bool InputRelay::is_relayed() const {
  const std::optional<int> rank = job_.spec.stdin_rank;
  return rank && (job_.copies_input || (job_.placement.host_of(*rank) != 0 && !job_.shared_input));
}

Descriptor InputRelay::open_for_rank() {
  if (is_relayed()) return pipes_.add();
  const std::optional<SharedInput>& shared = job_.shared_input;
  if (!shared) return io::copy_of_stdin();
  // A FIFO whose writer is gone would block the open.
  Descriptor input(check(
      ::open(concat("/proc/", shared->pid, "/fd/0").c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC),
      "open the launcher's standard input (--launcher local would not need to)"));
  fcntl(input.get(), F_SETFL, 0);
  lseek(input.get(), shared->offset, SEEK_SET);
  shared_input_.reset(fcntl(input.get(), F_DUPFD_CLOEXEC, 0));
  return input;
}

void InputRelay::pass_down(Input input) {
  const TreePosition& own = broker_.position();
  const int rank = job_.spec.stdin_rank.value_or(0);
  if (rank == every_rank) {
    broker_.send_to_children(encode_downward(input));
  } else if (const int child = own.tree.next_hop(own.self, job_.placement.host_of(rank));
             child >= 0) {
    broker_.send(child, encode_downward(input));
  }
  pipes_.write(std::move(input.bytes));
}

void InputRelay::pass_up(const InputTaken& taken) {
  if (taken.pieces <= pieces_taken_ && !taken.shared_offset) return;
  pieces_taken_ = taken.pieces;
  const TreePosition& own = broker_.position();
  if (!own.is_root()) return broker_.send(own.parent(), encode_upward(taken));
  if (reader_ != nullptr) reader_->note_taken(taken.pieces);
  // The script's next command goes on where the rank stopped.
  if (taken.shared_offset) lseek(STDIN_FILENO, *taken.shared_offset, SEEK_SET);
}

void InputRelay::finish() {
  const off_t offset = shared_input_ ? lseek(shared_input_.get(), 0, SEEK_CUR) : -1;
  if (offset >= 0) pass_up({pieces_taken_, offset});
}

}  // namespace upmi::broker
