#include "t/sim/runs/ssh_logins.hpp"

#include <algorithm>
#include <utility>

namespace upmi::sim {

SshLogins::SshLogins(Stage& stage, Process& launcher,
                     std::function<void(const std::string&)> on_idle)
    : stage_(stage),
      on_idle_(std::move(on_idle)),
      keep_alive_(launcher.make_alarm([this] { send_roll_call(); })) {}

std::vector<RemoteBroker*> SshLogins::brokers_on(const std::string& host) {
  std::vector<RemoteBroker*> brokers;
  for (const Login& login : logins_) {
    if (login.host != host || !login.broker || !login.broker->is_running()) continue;
    brokers.push_back(login.broker.get());
  }
  return brokers;
}

// --- Rounds

void SshLogins::call_roll() {
  boot_ = nullptr;
  ++round_;
  answered_.clear();
  send_roll_call();
}

void SshLogins::send_roll_call() {
  for (Login& login : logins_) tell_broker(login, broker::NewRound{});
  const TreeOptions& options = stage_.scenario.options;
  if (options.may_regroup) keep_alive_->start(broker::patience_between_trees(options) / 5);
}

void SshLogins::link(std::vector<Host> hosts, Member& root) {
  call_roll();
  hosts_ = std::move(hosts);
  broker::RootBoot::Setup setup{.options = stage_.scenario.options, .own_host = "launcher"};
  for (const Host& host : hosts_) setup.hosts.push_back(host.name);
  broker::Logins& logins = *this;
  boot_ = &boots_.emplace_back(root, root.wire_up, logins, std::move(setup));
  boot_->begin();
}

void SshLogins::note_tree_is_up() {
  for (Login& login : logins_) {
    if (!number_of(login)) hang_up(login);
  }
}

void SshLogins::close() {
  boot_ = nullptr;
  keep_alive_->stop();
  for (Login& login : logins_) hang_up(login);
}

// --- For RootBoot

bool SshLogins::is_open(std::size_t login) const {
  const auto found = latest_.find(hosts_.at(login).name);
  return found != latest_.end() && found->second->is_open;
}

void SshLogins::open(std::size_t login) {
  const Lane lane(stage_.scenario.latency);
  Login& opened = logins_.emplace_back(Login{hosts_.at(login).name, lane, lane});
  latest_[opened.host] = &opened;
  carry(opened, opened.inward, [this, &opened] { start_broker(opened); });
  if (round_ > 0) tell_broker(opened, broker::NewRound{});
}

void SshLogins::send(std::size_t login, const broker::BootMessage& message) {
  tell_broker(*latest_.at(hosts_.at(login).name), message);
}

void SshLogins::fail(std::size_t login, std::string_view what, std::string_view /*host*/) {
  std::vector<int> at_fault = boot_->overdue_brokers();
  const bool is_about_a_link = what.starts_with("broker ");
  if (at_fault.empty() && !is_about_a_link) at_fault = {static_cast<int>(login) + 1};
  throw LinkFailure(what, std::move(at_fault));
}

// --- One login

// The login to a host that is cut off stays open, and carries nothing.
void SshLogins::carry(const Login& login, Lane& lane, Action arrival) {
  lane.carry(stage_.timeline, [this, &login, arrival = std::move(arrival)] {
    if (stage_.islands[login.host] == 0) arrival();
  });
}

void SshLogins::tell_broker(Login& login, const broker::BootMessage& message) {
  if (!login.is_open) return;
  carry(login, login.inward, [&login, line = broker::BootLine{round_, message}] {
    login.broker->turn([&login, line] { login.broker->hear(line); });
  });
}

void SshLogins::start_broker(Login& login) {
  RemoteBroker::Hooks hooks{
      .tell_root =
          [this, &login](const broker::BootLine& line) {
            carry(login, login.outward, [this, &login, line] { hear(login, line); });
          },
      .exited = [this, &login] { carry(login, login.outward, [this, &login] { ended(login); }); }};
  login.broker = std::make_unique<RemoteBroker>(stage_, login.host, std::move(hooks));
}

void SshLogins::hear(const Login& login, const broker::BootLine& line) {
  if (!login.is_open) return;
  if (std::holds_alternative<broker::Farewell>(line.message)) {
    answered_.erase(login.host);
    return on_idle_(login.host);
  }
  if (line.round != round_) return;
  if (std::holds_alternative<broker::Greeting>(line.message)) {
    answered_.insert(login.host);
    on_idle_(login.host);
  }
  const std::optional<std::size_t> number = number_of(login);
  if (boot_ != nullptr && number) boot_->hear(*number, line.message);
}

void SshLogins::ended(Login& login) {
  const std::optional<std::size_t> number = number_of(login);
  if (!std::exchange(login.is_open, false) || boot_ == nullptr || !number) return;
  boot_->login_ended(*number, concat("the login to ", login.host, " has ended"));
}

void SshLogins::hang_up(Login& login) {
  if (!std::exchange(login.is_open, false)) return;
  carry(login, login.inward,
        [&login] { login.broker->turn([&login] { login.broker->login_ended(); }); });
}

std::optional<std::size_t> SshLogins::number_of(const Login& login) const {
  const auto found = std::ranges::find(hosts_, login.host, &Host::name);
  if (found == hosts_.end()) return std::nullopt;
  return found - hosts_.begin();
}

}  // namespace upmi::sim
