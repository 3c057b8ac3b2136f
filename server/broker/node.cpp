#include "server/broker/node.hpp"

#include "server/process/children.hpp"

namespace upmi::broker {

Node::Node(io::Loop& loop, Hooks hooks)
    : loop_(loop),
      hooks_(std::move(hooks)),
      signals_(loop, {.signalled = [this](int signal, bool front) { signalled(signal, front); },
                      .child_exited =
                          [this] {
                            if (branch_) return branch_->reap();
                            process::reap_children(hooks_.other_child_exited);
                          },
                      .front_lost =
                          [this] {
                            if (!branch_) throw std::runtime_error("killed before the job began");
                            branch_->front_lost();
                          }}),
      wire_up_deadline_(loop, [this] { check_wire_up(); }) {}

const Card& Node::listen(TreePosition position) {
  position_ = std::move(position);
  links_.emplace(loop_, position_,
                 Links::Events{[this](int peer, std::string_view bytes) { receive(peer, bytes); },
                               [this](int peer, std::string_view why) { lose(peer, why); }});
  return links().card();
}

void Node::connect(const std::map<int, Card>& neighbours) {
  links().connect(neighbours);
  wire_up_deadline_.start(position_.options.connect_timeout);
  ready_.hosts.emplace_back(position_.self, host_name());
  report_if_ready();
}

int Node::run(ReportFile& report) {
  loop_.run_until([&] { return tree_is_up_; });
  if (branch_) return branch_->finish(report);
  loop_.run_until([&] { return !links().any_child_left(); });
  return 0;
}

void Node::check_wire_up() {
  const auto peer = links().missing_peer();
  if (!peer) return;
  const Card& other = links().card_of(*peer);
  const Card& own = links().card();
  const bool is_child = *peer > position_.self;
  const std::string them = describe_broker(*peer, other.host);
  const std::string us = describe_broker(position_.self, own.host);
  throw std::runtime_error(
      concat(is_child ? them : us, " did not reach ", is_child ? us : them, " at ",
             printable(is_child ? own.endpoint : other.endpoint), " within ",
             format_duration(position_.options.connect_timeout),
             "; check the firewall, or choose another network with --interface"));
}

void Node::receive(int peer, std::string_view bytes) {
  if (peer < position_.self) {
    auto message = decode_downward(bytes);
    if (message && branch_) return branch_->from_parent(std::move(*message));
    auto* first = message && !tree_is_up_ ? std::get_if<Start>(&*message) : nullptr;
    if (first != nullptr && (!first->job || first->job->placement.is_valid(position_.tree.hosts))) {
      return start(std::move(*first));
    }
  } else {
    auto message = decode_upward(bytes);
    if (message && branch_) return branch_->from_child(peer, std::move(*message));
    if (auto* ready = message ? std::get_if<Ready>(&*message) : nullptr) {
      return child_ready(std::move(*ready));
    }
  }
  links().drop(peer, "it sent a message that makes no sense");
}

void Node::lose(int peer, std::string_view why) {
  if (branch_) return branch_->lose(peer, why);
  if (tree_is_up_) return;
  throw std::runtime_error(concat(describe_broker(position_.self, position_.host), " lost ",
                                  describe_broker(peer, links().card_of(peer).host),
                                  " before the job began: ", why));
}

void Node::signalled(int signal, bool through_front) {
  if (branch_) return branch_->signalled(signal, through_front);
  if (signal == SIGTSTP || signal == SIGCONT) suspended_ = signal == SIGTSTP;
  if (!is_terminating(signal)) return;
  throw StartError(signal_status_base + signal,
                   concat("received ", describe_signal(signal), " before the job began"));
}

void Node::child_ready(Ready ready) {
  ready_.hosts.insert(ready_.hosts.end(), std::make_move_iterator(ready.hosts.begin()),
                      std::make_move_iterator(ready.hosts.end()));
  ++children_ready_;
  report_if_ready();
}

void Node::report_if_ready() {
  if (children_ready_ != position_.tree.child_count(position_.self)) return;
  if (!position_.is_root())
    return links().send(position_.parent(), encode_upward(std::exchange(ready_, {})));
  std::vector<std::string> names(position_.tree.hosts);
  for (auto& [number, name] : ready_.hosts) names.at(number) = std::move(name);
  start(hooks_.plan(std::move(names)));
}

void Node::start(Start start) {
  wire_up_deadline_.stop();
  links().send_to_children(encode_downward(start));
  hooks_.tree_up();
  tree_is_up_ = true;
  if (!start.job) return;
  branch_.emplace(loop_, position_, links(), std::move(start), hooks_.other_child_exited);
  if (suspended_) branch_->signalled(SIGTSTP, true);
}

}  // namespace upmi::broker
