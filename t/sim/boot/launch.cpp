#include "t/sim/boot/launch.hpp"

#include <stdexcept>
#include <utility>

#include "libupmi/base/errors.hpp"

namespace upmi::sim {
namespace {

using namespace std::chrono_literals;

constexpr Duration horizon = 30min;

// Most logins are as quick as each other. Now and then one passes its lines on slowly.
Lane login_lane(Random& random, Duration latency) {
  return Lane(random.up_to(latency), random.one_in(8) ? random.up_to(20ms) : Duration{});
}

}  // namespace

Launch::BrokerProcess::BrokerProcess(Launch& owner, int self)
    : Process(owner.timeline_),
      launch(owner),
      number(self),
      station(owner.network_, *this),
      wire_up(*this, station, {simulated_host(self)},
              {.all_reported = [](const std::vector<Machine>&) {},
               .tree_up =
                   [this] {
                     launch.timeline_.trace("broker ", number, " is up");
                     ++launch.outcome_.brokers_up;
                     launch.outcome_.up_after = launch.timeline_.now();
                   }}),
      inward(login_lane(owner.timeline_.random, owner.scenario_.login_latency)),
      outward(login_lane(owner.timeline_.random, owner.scenario_.login_latency)) {}

void Launch::BrokerProcess::turn(const Action& action) {
  if (!running) return;
  try {
    action();
  } catch (const std::exception& error) {
    const std::string why = explain(error);
    launch.timeline_.trace("broker ", number, " fails: ", why);
    if (remote) {
      remote->fail(why);
    } else if (launch.root_) {
      launch.end_with(why);
    } else {
      // It aborts, and keeps its links until the outer launcher ends it.
      running = false;
      if (station.silent) return;
      outward.carry(launch.timeline_, [this, why] { launch.end_with(why); });
    }
  }
  const bool done =
      wire_up.tree_is_up() ? !wire_up.links().any_child_left() : remote && remote->is_over();
  if (running && done) exit();
}

void Launch::BrokerProcess::exit() {
  launch.timeline_.trace("broker ", number, " exits");
  running = false;
  station.close();
  if (!launch.root_) return;
  if (number != 0) return launch.end_login(*this, *this);
  // The root ends every login as it goes.
  launch.over_ = true;
  for (BrokerProcess& other : launch.brokers_) {
    other.inward.carry(launch.timeline_, [&other] {
      if (other.remote && !other.station.silent) other.turn([&] { other.remote->login_ended(); });
    });
  }
}

Launch::Launch(std::uint64_t seed, bool traced)
    : timeline_(seed, traced),
      scenario_(timeline_.random),
      network_{timeline_, scenario_.network_latency} {
  for (int number = 0; number < scenario_.brokers; ++number) brokers_.emplace_back(*this, number);
  timeline_.trace(scenario_.describe());
}

Launch::Launch(const BootScenario& scenario)
    : timeline_(1, false), scenario_(scenario), network_{timeline_, scenario_.network_latency} {
  for (int number = 0; number < scenario_.brokers; ++number) brokers_.emplace_back(*this, number);
}

Mishap Launch::run() {
  Random& random = timeline_.random;
  if (scenario_.way == Way::outer_launcher) {
    for (BrokerProcess& each : brokers_) {
      each.inward.carry(timeline_, [this, &each] { start_under_launcher(each); });
    }
  } else {
    start_root();
  }
  for (int count = 0; count < scenario_.strangers; ++count) {
    BrokerProcess& host = brokers_[random.below(scenario_.brokers)];
    host.turn_after(random.up_to(5 * scenario_.login_latency),
                    [&host, applies = random.one_in(2)] { host.station.meet_stranger(applies); });
  }

  // A host that is cut off cannot be told anything, so only the others count.
  const auto hangs = [](const BrokerProcess& each) { return each.running && !each.station.silent; };
  while (timeline_.now() < horizon && timeline_.step()) {
    if (over_ && std::ranges::none_of(brokers_, hangs)) break;
  }
  if (const auto left = std::ranges::find_if(brokers_, hangs); left != brokers_.end()) {
    outcome_.left_running = left->number;
  }
  check_outcome(scenario_, outcome_);
  return outcome_.failure ? scenario_.mishap : Mishap::none;
}

// --- Through ssh or srun

void Launch::start_root() {
  broker::RootBoot::Setup setup{.options = scenario_.options,
                                .shared_login = scenario_.way == Way::srun,
                                .own_host = simulated_host(0),
                                .policy = scenario_.policy};
  for (int number = 1; number < scenario_.brokers; ++number) {
    setup.hosts.push_back(simulated_host(number));
  }
  BrokerProcess& root = brokers_.front();
  broker::Logins& logins = *this;
  broker::RootBoot& boot = root_.emplace(root, root.wire_up, logins, std::move(setup));
  begin(root);
  root.turn([&] { boot.begin(); });
}

std::vector<std::reference_wrapper<Launch::BrokerProcess>> Launch::brokers_behind(
    std::size_t login) {
  const auto first = brokers_.begin() + 1 + static_cast<std::ptrdiff_t>(login);
  return {first, scenario_.way == Way::srun ? brokers_.end() : first + 1};
}

void Launch::open(std::size_t login) {
  for (BrokerProcess& each : brokers_behind(login)) log_in(each, nullptr);
}

// A relay is no process here, since it only passes lines on.
void Launch::make_relay(std::size_t login, std::span<const std::size_t> hosts) {
  timeline_.trace("the host of broker ", login + 1, " gets a relay");
  for (const std::size_t host : hosts) log_in(brokers_[host + 1], &brokers_[login + 1]);
}

void Launch::log_in(BrokerProcess& broker, BrokerProcess* relay) {
  // What an earlier login has started there has done no more than greet.
  broker.running = false;
  ++broker.login_number;
  broker.relay = relay;
  const bool is_own = relay == nullptr;
  const PeerLogins peers = is_own ? PeerLogins::work : scenario_.peer_logins;
  if (peers == PeerLogins::hang) return;
  // As a stock sshd does.
  broker.turned_away =
      is_own && scenario_.jump_host && under_way_ >= 10 && timeline_.random.one_in(2);
  if (broker.turned_away || peers == PeerLogins::are_refused ||
      (peers == PeerLogins::some_are_refused && timeline_.random.one_in(4))) {
    return end_login(broker, broker);
  }
  if (is_own) {
    ++outcome_.own_logins;
    outcome_.most_under_way = std::max(outcome_.most_under_way, ++under_way_);
  }
  LoginCpus& cpus = (is_own ? brokers_.front() : *relay).cpus;
  carry(broker, broker.inward, cpus.log_in(timeline_.now(), scenario_.costs),
        [this, &broker, is_own] {
          if (is_own) --under_way_;
          start_remote(broker);
        });
}

// Through the broker's current login, after `delay`.
void Launch::carry(BrokerProcess& broker, Lane& lane, Duration delay, Action arrival) {
  Action unless_replaced = [&broker, number = broker.login_number, arrival = std::move(arrival)] {
    if (broker.login_number == number) arrival();
  };
  if (delay == Duration{}) return lane.carry(timeline_, std::move(unless_replaced));
  timeline_.after(delay,
                  [this, &lane, unless_replaced] { lane.carry(timeline_, unless_replaced); });
}

void Launch::start_remote(BrokerProcess& broker) {
  if (scenario_.mishap == Mishap::login_refused && broker.number == scenario_.victim) {
    return end_login(broker, broker);
  }
  begin(broker);
  const std::string host = simulated_host(broker.number);
  broker.remote.emplace(
      broker, broker.wire_up, broker::Greeting{scenario_.way == Way::srun ? host : "", host},
      [this, &broker](const broker::BootMessage& message) { tell_root(broker, message); });
}

// Messages go through the real line format in both directions.
void Launch::send(std::size_t login, const broker::BootMessage& message) {
  for (BrokerProcess& each : brokers_behind(login)) {
    broker::BootMessage copy = message;
    if (auto* other = std::get_if<broker::Introduction>(&copy)) {
      damage(other->card, other->broker, each.number);
    }
    carry(each, each.inward, {}, [&each, line = broker::format_boot_line({0, copy})] {
      if (each.station.silent) return;
      each.turn([&] { each.remote.value().hear(broker::parse_boot_line(line).value().message); });
    });
  }
}

void Launch::tell_root(BrokerProcess& from, broker::BootMessage message) {
  if (from.station.silent) return;
  if (auto* own = std::get_if<broker::Introduction>(&message)) damage(own->card, own->broker, 0);
  const Duration delay =
      brokers_.front().cpus.run_in_loop(timeline_.now(), scenario_.costs.line_cpu);
  carry(from, from.outward, delay, [this, &from, line = broker::format_boot_line({0, message})] {
    brokers_.front().turn([&] {
      root_.value().hear(login_of(from.number), broker::parse_boot_line(line).value().message);
    });
  });
}

// ssh exits with its broker, and srun says which of its tasks has. The message names `cause`.
void Launch::end_login(BrokerProcess& broker, const BrokerProcess& cause) {
  if (broker.station.silent) return;
  carry(broker, broker.outward, {}, [this, number = broker.number, named = cause.number] {
    brokers_.front().turn([&] {
      root_.value().login_ended(login_of(number),
                                concat("the login ended on ", simulated_host(named)));
    });
  });
}

void Launch::fail(std::size_t /*login*/, std::string_view what, std::string_view host) {
  throw std::runtime_error(concat(host, ": ", what));
}

// --- Under an outer launcher, whose barrier lets the brokers go one by one

void Launch::start_under_launcher(BrokerProcess& broker) {
  if (over_) return;
  begin(broker);
  broker.turn([&] {
    published_[broker.number] =
        broker.wire_up.listen({{scenario_.brokers, scenario_.options.fanout},
                               broker.number,
                               simulated_host(broker.number),
                               scenario_.options});
  });
  if (std::ssize(published_) == scenario_.brokers) release_barrier();
}

void Launch::release_barrier() {
  for (BrokerProcess& each : brokers_) {
    each.inward.carry(timeline_, [this, &each] {
      std::map<int, broker::Card> cards = published_;
      for (auto& [owner, card] : cards) damage(card, owner, each.number);
      each.turn([&] { each.wire_up.connect(cards); });
    });
  }
}

// --- Mishaps

void Launch::begin(BrokerProcess& broker) {
  broker.running = true;
  if (broker.number != scenario_.victim) return;
  broker.station.has_address = scenario_.mishap != Mishap::no_address;
  broker.station.behind_firewall = scenario_.mishap == Mishap::firewall;
  broker.turn_after(scenario_.strikes_after, [this, &broker] { strike(broker); });
}

void Launch::strike(BrokerProcess& victim) {
  timeline_.trace("the mishap strikes");
  if (scenario_.mishap == Mishap::silence) victim.station.silent = true;
  if (scenario_.mishap == Mishap::killed) victim.exit();
  if (scenario_.mishap == Mishap::login_lost) {
    victim.remote.value().login_ended();
    end_login(victim, victim);
    // If that host has a relay, the relay's login is lost too.
    for (BrokerProcess& other : brokers_) {
      if (other.relay == &victim && &other != &victim) end_login(other, victim);
    }
  }
}

void Launch::damage(broker::Card& card, int owner, int reader) const {
  const bool hit = (scenario_.mishap == Mishap::own_key_damaged && owner == scenario_.victim) ||
                   (scenario_.mishap == Mishap::parents_key_damaged && reader == scenario_.victim &&
                    owner < reader);
  if (hit) card.public_key = "a damaged key";
}

// The root says why and exits. An outer launcher says why and kills every broker.
void Launch::end_with(std::string message) {
  if (std::exchange(over_, true)) return;
  outcome_.failure = std::move(message);
  outcome_.failed_after = timeline_.now();
  if (root_) return brokers_.front().exit();
  for (BrokerProcess& each : brokers_) each.running = false;
}

}  // namespace upmi::sim
