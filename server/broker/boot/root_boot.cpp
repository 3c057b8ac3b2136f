#include "server/broker/boot/root_boot.hpp"

#include <algorithm>
#include <utility>

#include "server/job/verdict.hpp"

namespace upmi::broker {
namespace {

constexpr int most_refusals = 5;
constexpr Duration watch_interval = std::chrono::milliseconds{100};

}  // namespace

RootBoot::RootBoot(io::Clock& clock, WireUp& wire_up, Logins& logins, Setup setup)
    : wire_up_(wire_up),
      logins_(logins),
      setup_(std::move(setup)),
      position_{{static_cast<int>(setup_.hosts.size()) + 1, setup_.options.fanout},
                0,
                setup_.own_host,
                setup_.options},
      remotes_(setup_.hosts.size()),
      at_a_time_(setup_.shared_login ? remotes_.size() : setup_.policy.at_a_time),
      watch_(clock.make_alarm([this] { watch_logins(); })) {}

void RootBoot::begin() {
  for (std::size_t host = 0; host < remotes_.size(); ++host) {
    remotes_[host].invited = logins_.is_open(login_of(host));
    if (setup_.shared_login) slurm_nodes_.emplace(setup_.hosts[host], host);
    if (remotes_[host].invited) {
      if (!logins_.is_relayed(login_of(host))) ++under_way_;
    } else if (host == setup_.this_host) {
      uninvited_.push_front(host);
    } else {
      uninvited_.push_back(host);
    }
  }
  makes_relays_ = uninvited_.size() > setup_.policy.relays_above;
  is_step_new_ = setup_.shared_login && !uninvited_.empty();
  log_in_to_more();
  watch_->start(watch_interval);
}

void RootBoot::log_in_to_more() {
  while (!uninvited_.empty() && under_way_ < at_a_time_) {
    const std::size_t host = uninvited_.front();
    uninvited_.pop_front();
    remotes_[host].invited = true;
    ++under_way_;
    if (login_of(host) == host) logins_.open(host);
  }
}

// The first hosts to answer become relays, so a slow or dead host holds up no other host's login.
void RootBoot::make_relay(std::size_t host) {
  std::vector<std::size_t> hosts{host};
  remotes_[host].waited = {};
  while (!uninvited_.empty() && hosts.size() < setup_.policy.hosts_per_relay) {
    hosts.push_back(uninvited_.front());
    remotes_[uninvited_.front()].invited = true;
    uninvited_.pop_front();
  }
  logins_.make_relay(host, hosts);
}

// The hosts may be unable to log in to each other. If the fault lies with this host alone, the
// root's own login fails too, and that failure is the one that the user can try out.
void RootBoot::take_over_from_relay(std::size_t host) {
  makes_relays_ = false;
  remotes_[host].invited = false;
  remotes_[host].waited = {};
  uninvited_.push_front(host);
}

// Once the tree is up, only its links tell whether a broker is alive.
void RootBoot::hear(std::size_t login, const BootMessage& message) {
  if (wire_up_.tree_is_up()) return;
  if (const auto* greeting = std::get_if<Greeting>(&message)) {
    take_greeting(login, *greeting);
  } else if (const auto* offer = std::get_if<Introduction>(&message)) {
    take_card(*offer);
  } else if (const auto* failure = std::get_if<BootFailure>(&message)) {
    logins_.fail(login, printable(failure->text, 1024), failure->host);
  }
}

void RootBoot::login_ended(std::size_t login, std::string_view how) {
  if (wire_up_.tree_is_up()) return;
  Remote& remote = remotes_[login];
  if (!remote.greeted && logins_.is_relayed(login)) {
    if (remote.invited) take_over_from_relay(login);
    return log_in_to_more();
  }
  if (setup_.shared_login || remote.greeted || remote.refusals == most_refusals ||
      !logins_.was_turned_away(login)) {
    return logins_.fail(login, how, "");
  }
  remote.retry_at = elapsed_ + watch_interval * (1 << remote.refusals);
  ++remote.refusals;
  remote.invited = false;
  remote.waited = {};
  // One busy host slows the launch a little. A jump host turns many logins away, and relays would
  // only crowd it more. A small launch never reaches its limit, so halve what is under way.
  const std::size_t half = std::min(at_a_time_, under_way_) / 2;
  at_a_time_ = std::min(at_a_time_, std::max(half, LoginPolicy::fewest_at_a_time));
  if (at_a_time_ <= LoginPolicy::fewest_at_a_time) makes_relays_ = false;
  --under_way_;
}

std::size_t RootBoot::host_called(const std::string& slurm_node) const {
  const auto found = slurm_nodes_.find(slurm_node);
  if (found != slurm_nodes_.end()) return found->second;
  throw std::runtime_error(concat("srun started a broker on ", quote(slurm_node),
                                  ", which is not among the hosts; name them as Slurm does"));
}

void RootBoot::take_greeting(std::size_t login, const Greeting& greeting) {
  const std::size_t host = setup_.shared_login ? host_called(greeting.slurm_node) : login;
  // A relay's login that has been given up may still get through.
  if (remotes_[host].greeted || !remotes_[host].invited) return;
  if (!logins_.is_relayed(login)) {
    --under_way_;
    if (makes_relays_ && !uninvited_.empty() && host != setup_.this_host) {
      make_relay(host);
      return log_in_to_more();
    }
  }
  remotes_[host].greeted = true;
  ++greeted_;
  unassigned_.push_back(host);
  log_in_to_more();
  // Which address a broker should listen on depends on whether any other is elsewhere.
  const bool is_elsewhere = greeting.network != setup_.own_network;
  if (cards_.empty() && (is_elsewhere || greeted_ == remotes_.size())) {
    position_.reach = is_elsewhere ? Reach::elsewhere : Reach::this_host;
    cards_[0] = wire_up_.listen(position_);
  }
  // srun passes every line to every broker, and each must have its position to pick its own.
  if (!cards_.empty() && (!setup_.shared_login || greeted_ == remotes_.size())) assign_positions();
}

void RootBoot::assign_positions() {
  for (const std::size_t host : std::exchange(unassigned_, {})) {
    remotes_[host].assigned = true;
    logins_.send(login_of(host), Assignment{setup_.shared_login ? setup_.hosts[host] : "",
                                            static_cast<int>(host) + 1, position_.tree.hosts,
                                            std::string(without_user(setup_.hosts[host])),
                                            position_.options, position_.reach});
  }
}

// Each login takes its own time, so either end of a link may hear first. Links allows for that.
void RootBoot::take_card(const Introduction& offer) {
  if (!wire_up_.awaits_cards() || offer.broker <= 0 || offer.broker >= position_.tree.hosts) return;
  if (!cards_.emplace(offer.broker, offer.card).second) return;
  const bool has_all = std::ssize(cards_) == position_.tree.hosts;
  if (setup_.shared_login) {
    if (!has_all) return;
    wire_up_.connect(cards_);
    for (const auto& [number, card] : cards_) logins_.send(0, Introduction{number, card});
    return logins_.send(0, Go{});
  }
  for (const int broker : position_.tree.self_and_children(offer.broker)) {
    if (links_early(broker)) introduce_to_parent(broker);
  }
  if (!has_all) return;
  for (int broker = 1; broker < position_.tree.hosts; ++broker) {
    if (!links_early(broker)) introduce_to_parent(broker);
  }
  wire_up_.connect(cards_);
  for (std::size_t host = 0; host < remotes_.size(); ++host) logins_.send(host, Go{});
}

// So that its handshake need not wait for the slowest login. Not a broker with children: once it
// has linked, only its own deadline finds their links missing, and that begins with Go. Nor a spare
// one, which the job can do without until then.
bool RootBoot::links_early(int broker) const {
  return position_.tree.child_count(broker) == 0 && std::cmp_less_equal(broker, setup_.first_spare);
}

// Does nothing until both listen.
void RootBoot::introduce_to_parent(int child) {
  const int parent = position_.tree.parent_of(child);
  if (!cards_.contains(child) || !cards_.contains(parent)) return;
  if (parent == 0) {
    wire_up_.meet(child, cards_[child]);
  } else {
    logins_.send(parent - 1, Introduction{child, cards_[child]});
  }
  logins_.send(child - 1, Introduction{parent, cards_[parent]});
}

void RootBoot::watch_logins() {
  if (wire_up_.tree_is_up()) return;
  watch_->start(watch_interval);
  if (suspended_) return;
  elapsed_ += watch_interval;
  if (setup_.timeout && elapsed_ >= *setup_.timeout) {
    std::size_t late = 0;
    while (late < remotes_.size() && !is_awaited(late)) ++late;
    const std::string awaited = late == remotes_.size()
                                    ? "the brokers to connect"
                                    : concat(printable(setup_.hosts[late]), describe_others(late));
    throw StartError(
        timeout_status,
        concat("timed out after ", format_duration(*setup_.timeout), " (--timeout), with ",
               greeted_, " of ", remotes_.size(), " brokers started, waiting for ", awaited));
  }
  // A Slurm step may have to wait its turn, and srun has said nothing wrong so far.
  if (is_step_new_ && greeted_ == 0) return;
  for (std::size_t host = 0; host < remotes_.size(); ++host) count_wait(host);
  for (std::size_t host = 0; host < remotes_.size(); ++host) watch_login(host);
  log_in_to_more();
}

void RootBoot::count_wait(std::size_t host) {
  if (!is_awaited(host)) return;
  Remote& remote = remotes_[host];
  remote.waited += watch_interval;
  if (host < setup_.first_spare) {
    slowest_needed_login_ = std::max(slowest_needed_login_, remote.waited);
  }
  if (!remote.greeted && remote.waited >= time_to_answer(host) &&
      logins_.is_relayed(login_of(host))) {
    take_over_from_relay(host);
  }
}

void RootBoot::watch_login(std::size_t host) {
  Remote& remote = remotes_[host];
  if (remote.retry_at && *remote.retry_at <= elapsed_) {
    remote.retry_at.reset();
    uninvited_.push_front(host);
  }
  if (!is_awaited(host)) return;
  if (!remote.greeted && logins_.is_prompting(login_of(host))) {
    logins_.fail(login_of(host), "the login asks a question; set up keys", "");
  }
  if (remote.waited < time_to_answer(host)) return;
  if (remote.waited < setup_.options.connect_timeout) {
    logins_.fail(login_of(host), concat("no answer within ", format_duration(remote.waited)),
                 setup_.hosts[host]);
  }
  const std::string others = describe_others(host);
  logins_.fail(
      login_of(host),
      concat("no answer within ", format_duration(setup_.options.connect_timeout),
             " (--connect-timeout)", others.empty() ? "" : " from that host", others, "; ",
             remote.greeted
                 ? "its broker has started, so check that the login passes its input on at once"
                 : setup_.advice_for_silence),
      setup_.hosts[host]);
}

Duration RootBoot::time_to_answer(std::size_t host) const {
  const Duration limit = setup_.options.connect_timeout;
  if (host < setup_.first_spare || remotes_[host].greeted) return limit;
  // The job can do without such a host, and should not wait long for it.
  constexpr std::chrono::seconds patience_with_a_spare{3};
  return std::min<Duration>(limit, patience_with_a_spare + 2 * slowest_needed_login_);
}

std::vector<int> RootBoot::overdue_brokers() const {
  std::vector<int> brokers;
  for (std::size_t host = 0; host < remotes_.size(); ++host) {
    if (is_awaited(host) && remotes_[host].waited >= time_to_answer(host)) {
      brokers.push_back(static_cast<int>(host) + 1);
    }
  }
  return brokers;
}

RootBoot::Progress RootBoot::progress() const {
  Progress progress{.hosts = remotes_.size(), .greeted = greeted_};
  for (std::size_t host = 0; host < remotes_.size(); ++host) {
    if (greeted_ < remotes_.size() ? !remotes_[host].greeted : is_awaited(host)) {
      progress.awaited.push_back(without_user(setup_.hosts[host]));
    }
  }
  return progress;
}

// Whether it is that host's turn to speak. One that has greeted waits for its position.
bool RootBoot::is_awaited(std::size_t host) const {
  const Remote& remote = remotes_[host];
  if (!remote.greeted) return remote.invited;
  return remote.assigned && !cards_.contains(static_cast<int>(host) + 1);
}

std::string RootBoot::describe_others(std::size_t besides) const {
  std::size_t others = 0;
  for (std::size_t host = 0; host < remotes_.size(); ++host) {
    if (host != besides && is_awaited(host)) ++others;
  }
  return others == 0 ? "" : concat(" and ", others, others == 1 ? " more host" : " more hosts");
}

}  // namespace upmi::broker
