#include "server/broker/broker.hpp"

#include <utility>

#include "server/job/codec.hpp"

namespace upmi::broker {
namespace {

// Every message starts with this. The rest is the plan, the run's own bytes, an inquiry, or
// nothing. That rest can be large, so it is never copied to put the envelope on or to take it off.
struct Envelope {
  enum class Kind : std::uint8_t { begin_run, within_run, dismiss, inquiry, last = inquiry };

  Kind kind = Kind::within_run;
  std::uint32_t run = 0;
};

}  // namespace

Broker::Broker(Links& links, MakeRun make_run, HearInquiry hear_inquiry)
    : links_(links), make_run_(std::move(make_run)), hear_inquiry_(std::move(hear_inquiry)) {
  links_.hand_over_to(*this);
}

void Broker::begin_run(std::string_view plan) {
  ++run_number_;
  links_.restore_patience();
  // The children come first, so that all hosts work at once.
  links_.send_to_children(encode(Envelope{Envelope::Kind::begin_run, run_number_}), plan);
  run_ = make_run_(plan);
  if (run_ == nullptr) return links_.drop(position().parent(), sent_nonsense);
  // The run spans the whole tree, and would otherwise wait for the children that are gone.
  for (const auto& [child, loss] : losses_) run_->lose(child, loss);
}

void Broker::end_run() {
  run_ = nullptr;
  dismiss_if_orphaned();
}

void Broker::dismiss() {
  if (std::exchange(dismissed_, true)) return;
  links_.send_to_children(encode(Envelope{Envelope::Kind::dismiss, run_number_}));
  links_.lower_patience({});
}

void Broker::dismiss_if_orphaned() {
  if (!has_run() && !position().is_root() && losses_.contains(position().parent())) dismiss();
}

void Broker::send(int peer, std::string_view message) {
  links_.send(peer, encode(Envelope{Envelope::Kind::within_run, run_number_}), message);
}

void Broker::send_to_children(std::string_view message) {
  links_.send_to_children(encode(Envelope{Envelope::Kind::within_run, run_number_}), message);
}

void Broker::send_inquiry(int peer, std::string_view message) {
  links_.send(peer, encode(Envelope{Envelope::Kind::inquiry}), message);
}

void Broker::receive(int peer, std::string_view message) {
  Decoder rest{message};
  Envelope envelope;
  if (!rest.get(envelope)) return links_.drop(peer, sent_nonsense);
  if (envelope.kind == Envelope::Kind::within_run) {
    if (has_run() && envelope.run == run_number_) run_->receive(peer, rest.bytes);
  } else if (envelope.kind == Envelope::Kind::inquiry) {
    hear_inquiry_(rest.bytes);
  } else if (!position().is_parent(peer) || has_run() || dismissed_) {
    links_.drop(peer, sent_nonsense);
  } else if (envelope.kind == Envelope::Kind::begin_run) {
    begin_run(rest.bytes);
  } else {
    dismiss();
  }
}

void Broker::lose(int peer, const Loss& loss) {
  losses_.emplace(peer, loss);
  if (has_run()) run_->lose(peer, loss);
  dismiss_if_orphaned();
}

void Broker::notice(std::string_view text) {
  if (has_run()) run_->notice(text);
}

}  // namespace upmi::broker
