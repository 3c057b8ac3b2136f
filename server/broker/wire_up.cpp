#include "server/broker/wire_up.hpp"

#include <algorithm>

namespace upmi::broker {

WireUp::WireUp(io::Clock& clock, Transport& transport, Machine machine, Hooks hooks)
    : clock_(clock),
      transport_(transport),
      machine_(std::move(machine)),
      hooks_(std::move(hooks)),
      deadline_(clock.make_alarm([this] { check_links(); })) {}

const Card& WireUp::listen(TreePosition position) {
  LinkUser& user = *this;
  links_.emplace(clock_, transport_, std::move(position), user);
  neighbours_ = links().position().neighbours();
  state_ = State::connecting;
  return links().card();
}

void WireUp::meet(int broker, const Card& card) {
  if (std::ranges::count(neighbours_, broker) == 0 || links().has_met(broker)) return;
  links().meet(broker, card);
  if (broker < links().position().self) report_in();
}

void WireUp::connect(const std::map<int, Card>& cards) {
  const TreePosition& position = links().position();
  has_all_cards_ = true;
  deadline_->start(position.options.connect_timeout);
  for (const int number : neighbours_) {
    if (const auto card = cards.find(number); card != cards.end()) meet(number, card->second);
    if (links().has_met(number)) continue;
    throw std::runtime_error(concat(describe_broker(position.self, position.host),
                                    " did not get the address and key of broker ", number,
                                    key_advice));
  }
  if (position.is_root()) report_in();
}

void WireUp::report_in() {
  hooks_.survey(links().position(), machine_);
  ready_.hosts.emplace_back(links().position().self, machine_);
  has_reported_in_ = true;
  report_if_ready();
}

// A broker watches only its own links. Once they are up, heartbeats take over, and a link that is
// missing further down is found by the brokers at its ends.
void WireUp::check_links() {
  const auto missing = links().describe_missing_link();
  if (state_ != State::connecting || !missing) return;
  throw std::runtime_error(concat(
      *missing, " within ", format_duration(links().position().options.connect_timeout),
      " (--connect-timeout); check the firewall (see --port-range and --interface), and that "
      "the logins of both pass their input on"));
}

void WireUp::receive(int peer, std::string_view bytes) {
  const bool from_parent = peer < links().position().self;
  if (state_ == State::given_up) {
    // Our failure came after our Ready. The root now learns of it only by losing this broker.
    if (from_parent) throw std::runtime_error("the job began without this broker");
    return;
  }
  const bool understood =
      state_ == State::connecting && (from_parent ? take_start(bytes) : take_ready(peer, bytes));
  if (!understood) links().drop(peer, "it sent a message that makes no sense");
}

void WireUp::lose(int peer, std::string_view why) {
  // When the tree is up and there is no job, every broker just exits.
  if (state_ != State::connecting) return;
  const TreePosition& position = links().position();
  throw std::runtime_error(concat(describe_broker(position.self, position.host), " lost ",
                                  describe_broker(peer, links().host_of(peer)),
                                  " before the job began: ", why));
}

bool WireUp::take_start(std::string_view bytes) {
  auto message = decode_downward(bytes);
  Start* given = message ? std::get_if<Start>(&*message) : nullptr;
  if (given == nullptr) return false;
  if (given->job && !given->job->placement.is_valid(links().position().tree.hosts)) return false;
  start(std::move(*given));
  return true;
}

bool WireUp::take_ready(int child, std::string_view bytes) {
  auto message = decode_upward(bytes);
  Ready* ready = message ? std::get_if<Ready>(&*message) : nullptr;
  if (ready == nullptr || children_ready_.contains(child)) return false;
  for (auto& host : ready->hosts) {
    if (host.first < 0 || host.first >= links().position().tree.hosts) return false;
    ready_.hosts.push_back(std::move(host));
  }
  children_ready_.insert(child);
  report_if_ready();
  return true;
}

void WireUp::report_if_ready() {
  const TreePosition& position = links().position();
  if (!has_reported_in_ || std::ssize(children_ready_) < position.tree.child_count(position.self))
    return;
  if (!position.is_root()) return links().send(position.parent(), encode_upward(std::move(ready_)));
  std::vector<Machine> machines(position.tree.hosts);
  for (auto& [number, machine] : ready_.hosts) machines[number] = std::move(machine);
  start(hooks_.plan(std::move(machines)));
}

void WireUp::start(Start start) {
  deadline_->stop();
  links().send_to_children(encode_downward(start));
  state_ = State::up;
  hooks_.tree_up(std::move(start));
}

}  // namespace upmi::broker
