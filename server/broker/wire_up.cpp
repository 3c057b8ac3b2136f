#include "server/broker/wire_up.hpp"

#include <algorithm>

#include "server/job/codec.hpp"

namespace upmi::broker {
namespace {

constexpr std::string_view word_that_tree_is_up = "up";

}  // namespace

WireUp::WireUp(io::Clock& clock, Transport& transport, Machine machine, Hooks hooks)
    : clock_(clock),
      transport_(transport),
      machine_(std::move(machine)),
      hooks_(std::move(hooks)),
      deadline_(clock.make_alarm([this] { check_links(); })) {}

const Card& WireUp::listen(TreePosition own) {
  LinkUser& user = *this;
  links_.emplace(clock_, transport_, std::move(own), user);
  state_ = State::connecting;
  return links().card();
}

void WireUp::meet(int broker, const Card& card) {
  if (std::ranges::count(position().neighbours(), broker) == 0 || links().has_met(broker)) return;
  links().meet(broker, card);
  if (position().is_parent(broker)) report_in();
}

void WireUp::connect(const std::map<int, Card>& cards) {
  has_all_cards_ = true;
  deadline_->start(position().options.connect_timeout);
  for (const int number : position().neighbours()) {
    if (const auto card = cards.find(number); card != cards.end()) meet(number, card->second);
    if (links().has_met(number)) continue;
    throw std::runtime_error(concat(
        position().name(), " did not get the address and key of broker ", number, key_advice));
  }
  if (position().is_root()) report_in();
}

void WireUp::report_in() {
  hooks_.survey(position(), machine_);
  ready_.hosts.emplace_back(position().self, machine_);
  has_reported_in_ = true;
  report_if_ready();
}

// A broker watches only its own links. Once they are up, heartbeats take over, and a link that is
// missing further down is found by the brokers at its ends.
void WireUp::check_links() {
  const auto missing = links().describe_missing_link();
  if (state_ != State::connecting || !missing) return;
  throw std::runtime_error(concat(
      *missing, " within ", format_duration(position().options.connect_timeout),
      " (--connect-timeout); check the firewall (see --port-range and --interface), and that "
      "the logins of both pass their input on"));
}

void WireUp::receive(int peer, std::string_view bytes) {
  const bool from_parent = position().is_parent(peer);
  if (state_ == State::given_up) {
    // Our failure came after our Ready. The root now learns of it only by losing this broker.
    if (from_parent) throw std::runtime_error("the job began without this broker");
    return;
  }
  if (state_ == State::connecting && from_parent && bytes == word_that_tree_is_up) return come_up();
  if (state_ == State::connecting && !from_parent && take_ready(peer, bytes)) return;
  links().drop(peer, sent_nonsense);
}

void WireUp::lose(int peer, const Loss& loss) {
  if (state_ != State::connecting) return;
  throw std::runtime_error(concat(position().name(), " lost ", links().name_of(peer),
                                  " before the job began: ", loss.why));
}

bool WireUp::take_ready(int child, std::string_view bytes) {
  std::optional<Ready> ready = decode<Ready>(bytes);
  if (!ready || children_ready_.contains(child)) return false;
  for (auto& host : ready->hosts) {
    if (host.first < 0 || host.first >= position().tree.hosts) return false;
    ready_.hosts.push_back(std::move(host));
  }
  children_ready_.insert(child);
  report_if_ready();
  return true;
}

void WireUp::report_if_ready() {
  if (!has_reported_in_ ||
      std::ssize(children_ready_) < position().tree.child_count(position().self))
    return;
  if (!position().is_root()) return links().send(position().parent(), "", encode(ready_));
  std::vector<Machine> machines(position().tree.hosts);
  for (auto& [number, machine] : ready_.hosts) machines[number] = std::move(machine);
  hooks_.all_reported(machines);
  come_up();
}

void WireUp::come_up() {
  deadline_->stop();
  links().send_to_children(word_that_tree_is_up);
  state_ = State::up;
  hooks_.tree_up();
}

}  // namespace upmi::broker
