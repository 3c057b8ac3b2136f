#include "server/broker/boot/host_logins.hpp"

#include <algorithm>
#include <csignal>
#include <utility>

namespace upmi::broker {

using namespace std::chrono_literals;

HostLogins::HostLogins(io::Loop& loop, Cluster cluster, TreeOptions options, Hooks hooks)
    : loop_(loop),
      cluster_(std::move(cluster)),
      options_(std::move(options)),
      hooks_(std::move(hooks)),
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
    host_numbers_.emplace(host.name, setup.hosts.size());
    setup.hosts.push_back(host.name);
  }
  setup.shared_login = is_shared();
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
    if (login_called(key) || !login->is_open()) continue;
    login->hang_up();
    login->signal(SIGTERM);
  }
}

void HostLogins::end_all() {
  boot_.reset();
  logins_.clear();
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

void HostLogins::hear(const std::string& key, const BootLine& line) {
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

void HostLogins::child_exited(int pid, const Exit& exit) {
  for (const auto& [key, login] : logins_) {
    if (!login->running() || login->pid() != pid) continue;
    const bool was_open = login->is_open();
    const std::string how = login->exited(exit);
    const std::optional<std::size_t> number = login_called(key);
    if (boot_ && number && was_open) boot_->login_ended(*number, how);
    return;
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
  auto opened =
      std::make_unique<Login>(loop_, cloner_, login_command(cluster_, login, options_.may_regroup),
                              round_, std::bind_front(&HostLogins::hear, this, key));
  // A new broker takes it for granted that the round is the first.
  if (round_ > 0) opened->send({round_, NewRound{}});
  logins_[key] = std::move(opened);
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

// The brokers have left the tree. A login to a host that was cut off would never notice.
void HostLogins::close() {
  boot_.reset();
  keep_alive_.stop();
  for (const auto& [key, login] : logins_) login->hang_up();
  const auto all_ended = [this] {
    return std::ranges::none_of(logins_, [](const auto& each) { return each.second->running(); });
  };
  io::Timer patience(loop_, [] {});
  for (const int signal : {0, SIGTERM, SIGKILL}) {
    for (const auto& [key, login] : logins_) login->signal(signal);
    patience.start(is_shared() ? 2s : 500ms);
    loop_.run_until([&] { return !patience.running() || all_ended(); });
  }
}

}  // namespace upmi::broker
