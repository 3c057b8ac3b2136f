#include "server/broker/boot/host_logins.hpp"

#include <algorithm>
#include <utility>

#include "server/process/descriptor_limit.hpp"

namespace upmi::broker {

using namespace std::chrono_literals;

HostLogins::HostLogins(io::Loop& loop, Cluster cluster, TreeOptions options, LoginPolicy policy,
                       Hooks hooks)
    : loop_(loop),
      cluster_(std::move(cluster)),
      options_(std::move(options)),
      policy_(policy),
      hooks_(std::move(hooks)),
      reserved_logins_(policy.most_own_logins(cluster_.hosts.size())),
      keep_alive_(loop, [this] { send_roll_call(); }) {}

// --- Rounds

void HostLogins::call_roll() {
  boot_.reset();
  ++round_;
  answered_.clear();
  for (const auto& [key, login] : logins_) login->begin_round();
  send_roll_call();
}

// To a broker that has heard of this round already, the call only shows that the root is alive.
void HostLogins::send_roll_call() {
  for (const auto& [key, login] : logins_) login->send({round_, NewRound{}});
  if (!options_.may_regroup) return;
  keep_alive_.start(std::min<Duration>(patience_between_trees(options_) / 5, 30s));
}

void HostLogins::link(std::vector<Host> hosts, WireUp& wire_up, RootBoot::Setup setup) {
  call_roll();
  cluster_.hosts = std::move(hosts);
  host_numbers_.clear();
  for (const Host& host : cluster_.hosts) {
    if (host.is_here) setup.this_host = setup.hosts.size();
    host_numbers_.emplace(host.name, setup.hosts.size());
    setup.hosts.push_back(host.name);
  }
  setup.shared_login = is_shared();
  setup.policy = policy_;
  setup.advice_for_silence = advice_for_silent_login(cluster_);
  Logins& logins = *this;
  boot_.emplace(loop_, wire_up, logins, std::move(setup));
  boot_->set_suspended(is_suspended_);
  boot_->begin();
}

void HostLogins::note_tree_is_up() {
  std::erase_if(logins_, [this](const auto& each) {
    return !login_called(each.first) && !each.second->running();
  });
  for (const auto& [key, login] : logins_) {
    login->note_tree_is_up();
    if (!login_called(key) && login->is_open()) login->end();
  }
}

void HostLogins::end_all() {
  boot_.reset();
  logins_.clear();
  keys_by_pid_.clear();
}

void HostLogins::set_suspended(bool suspended) {
  is_suspended_ = suspended;
  if (boot_) boot_->set_suspended(suspended);
}

// --- What the logins say

std::optional<std::size_t> HostLogins::login_called(const std::string& key) const {
  if (is_shared()) return 0;
  const auto found = host_numbers_.find(key);
  return found != host_numbers_.end() ? std::optional(found->second) : std::nullopt;
}

void HostLogins::hear(const std::string& key, const Login& from, const BootLine& line) {
  if (relays_.contains(&from)) return hear_relay(from, line.message);
  const auto sender = [&](const auto& message) { return is_shared() ? message.slurm_node : key; };
  if (const auto* farewell = std::get_if<Farewell>(&line.message)) {
    answered_.erase(sender(*farewell));
    return hooks_.idle(sender(*farewell));
  }
  if (const auto* got = std::get_if<GotSignal>(&line.message)) {
    if (host_numbers_.contains(sender(*got))) hooks_.signalled(got->signal);
    return;
  }
  if (line.round.value_or(round_) != round_) return;
  if (const auto* greeting = std::get_if<Greeting>(&line.message)) {
    answered_.insert(sender(*greeting));
    hooks_.idle(sender(*greeting));
    // srun's step keeps the hosts that have left the lineup.
    if (round_ > 0 && !host_numbers_.contains(sender(*greeting))) return;
  }
  const std::optional<std::size_t> login = login_called(key);
  if (boot_ && login) boot_->hear(*login, line.message);
}

void HostLogins::hear_relay(const Login& relay, const BootMessage& message) {
  if (const auto* relayed = std::get_if<RelayedText>(&message)) {
    if (Login* login = login_through(relay, relayed->host)) login->hear(relayed->text);
  } else if (const auto* ended = std::get_if<LoginEnded>(&message)) {
    if (login_through(relay, ended->host) != nullptr) note_exit(ended->host, ended->exit);
  }
}

// Returns null if that login has ended, or if the root has since made one of its own.
Login* HostLogins::login_through(const Login& relay, const std::string& host) const {
  const auto found = logins_.find(host);
  if (found == logins_.end()) return nullptr;
  Login& login = *found->second;
  return login.relay() == &relay && login.running() ? &login : nullptr;
}

void HostLogins::child_exited(int pid, const Exit& exit) {
  const auto entry = keys_by_pid_.extract(pid);
  if (entry.empty()) return;
  const auto has_that_pid = [pid](Login& login) {
    return login.running() && login.process() != nullptr && login.process()->pid() == pid;
  };
  const auto found = logins_.find(entry.mapped());
  if (found != logins_.end() && has_that_pid(*found->second))
    return note_exit(entry.mapped(), exit);
  for (auto& [address, relay] : relays_) {
    if (has_that_pid(*relay.login)) return note_relay_exit(relay, exit);
  }
}

void HostLogins::note_exit(const std::string& key, const Exit& exit) {
  Login& login = *logins_.at(key);
  const bool was_open = login.is_open();
  const std::string how = login.exited(exit);
  // The last lines may have held a greeting, and so have made a relay of this login.
  if (const auto relay = relays_.find(&login); relay != relays_.end()) {
    return note_relay_exit(relay->second, exit);
  }
  const std::optional<std::size_t> number = login_called(key);
  if (boot_ && number && was_open) boot_->login_ended(*number, how);
}

void HostLogins::note_relay_exit(Relay& relay, const Exit& exit) {
  relay.login->exited(exit);
  const std::string how = concat("the login to its relay ", describe(exit));
  for (const std::string& host : relay.hosts) {
    Login* login = login_through(*relay.login, host);
    if (login == nullptr) continue;
    const bool was_open = login->is_open();
    login->note_relay_lost();
    const std::optional<std::size_t> number = login_called(host);
    if (boot_ && number && was_open) boot_->login_ended(*number, how);
  }
}

std::vector<std::string> HostLogins::take_dying_words() {
  std::vector<std::string> lines;
  for (const auto& [key, login] : logins_) {
    if (std::string words = login->take_dying_words(); !words.empty()) {
      lines.push_back(std::move(words));
    }
  }
  return lines;
}

// --- For RootBoot

std::string HostLogins::key_of(std::size_t login) const {
  return is_shared() ? "" : cluster_.hosts[login].name;
}

bool HostLogins::is_open(std::size_t login) const {
  const auto found = logins_.find(key_of(login));
  return found != logins_.end() && found->second->is_open();
}

void HostLogins::open(std::size_t login) {
  const std::string key = key_of(login);
  // A relay may still be trying.
  if (is_open(login)) at(login).end();
  if (keys_by_pid_.size() >= reserved_logins_) reserve_descriptors_for_all();
  auto opened = std::make_unique<Login>(
      loop_, cloner_, login_command(cluster_, login, options_.may_regroup), round_, hooks_for(key));
  keys_by_pid_[opened->process()->pid()] = key;
  add(key, std::move(opened));
}

void HostLogins::make_relay(std::size_t login, std::span<const std::size_t> hosts) {
  std::unique_ptr<Login>& own = logins_.at(key_of(login));
  Relay& relay = relays_[own.get()];
  relay.login = std::move(own);
  for (const std::size_t host : hosts) {
    const std::string& key = relay.hosts.emplace_back(key_of(host));
    add(key, std::make_unique<Login>(*relay.login, login_command(cluster_, host, false), round_,
                                     hooks_for(key)));
  }
}

Login::Hooks HostLogins::hooks_for(const std::string& key) {
  return {.heard = std::bind_front(&HostLogins::hear, this, key), .show = hooks_.show};
}

void HostLogins::add(const std::string& key, std::unique_ptr<Login> login) {
  // A new broker takes it for granted that the round is the first.
  if (round_ > 0) login->send({round_, NewRound{}});
  logins_[key] = std::move(login);
}

// The root has more logins than it was prepared for, since relays have failed.
void HostLogins::reserve_descriptors_for_all() {
  const std::ptrdiff_t more = std::ssize(cluster_.hosts) - std::ssize(keys_by_pid_);
  if (more > 0) reserve_login_descriptors(more);
  reserved_logins_ = SIZE_MAX;
}

void HostLogins::send(std::size_t login, const BootMessage& message) {
  at(login).send({round_, message});
}

void HostLogins::fail(std::size_t login, std::string_view what, std::string_view host) {
  throw LoginFailure(at(login).explain_failure(what, host), brokers_at_fault(login, what, host),
                     static_cast<int>(is_shared() ? cluster_.hosts.size() : login + 1));
}

std::vector<int> HostLogins::brokers_at_fault(std::size_t login, std::string_view what,
                                              std::string_view host) const {
  std::vector<int> overdue = boot_.value().overdue_brokers();
  if (!overdue.empty() || is_about_a_link(what)) return overdue;
  if (!is_shared()) return {static_cast<int>(login) + 1};
  // One srun serves all hosts, and seldom says which one is at fault.
  const auto named = host_numbers_.find(std::string(host));
  if (named == host_numbers_.end()) return {};
  return {static_cast<int>(named->second) + 1};
}

// The brokers have left the tree. Each relay ends its own logins.
void HostLogins::close() {
  boot_.reset();
  keep_alive_.stop();
  std::vector<LoginProcess*> processes;
  processes.reserve(keys_by_pid_.size());
  for (const auto& [key, login] : logins_) {
    if (login->process() != nullptr) processes.push_back(login->process());
  }
  for (const auto& [address, relay] : relays_) processes.push_back(relay.login->process());
  end_login_processes(loop_, std::move(processes), is_shared() ? 2s : 500ms);
}

void reserve_login_descriptors(std::size_t logins) {
  process::reserve_descriptors(4 * static_cast<std::int64_t>(logins) + 64, "the logins");
}

}  // namespace upmi::broker
