// The launcher's simulated logins, one for each host, and the brokers at their other ends.
#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "server/broker/boot/root_boot.hpp"
#include "t/sim/runs/remote_broker.hpp"

namespace upmi::sim {

// Stands for broker::LoginFailure.
struct LinkFailure : std::runtime_error {
  LinkFailure(std::string_view text, std::vector<int> at_fault)
      : runtime_error(std::string(text)), brokers(std::move(at_fault)) {}

  std::vector<int> brokers;
};

// Does what broker::HostLogins does over ssh, under the same names, with a real RootBoot.
class SshLogins final : broker::Logins {
 public:
  SshLogins(Stage& stage, Process& launcher, std::function<void(const std::string&)> on_idle);

  void call_roll();
  bool has_answered(int broker) const { return answered_.contains(hosts_.at(broker - 1).name); }
  void link(std::vector<Host> hosts, Member& root);
  void note_tree_is_up();
  void give_up_linking() { boot_ = nullptr; }
  void close();
  const std::vector<Host>& hosts() const { return hosts_; }

  // Those that have not exited. A host has two if it gets a new login while a broker is held up.
  std::vector<RemoteBroker*> brokers_on(const std::string& host);

 private:
  struct Login {
    std::string host;
    Lane inward;
    Lane outward;
    bool is_open = true;
    std::unique_ptr<RemoteBroker> broker;  // Null until the login has got through.
  };

  bool is_open(std::size_t login) const override;
  void open(std::size_t login) override;
  // A launch that may restart has no relays.
  void make_relay(std::size_t /*login*/, std::span<const std::size_t> /*hosts*/) override {
    throw std::logic_error("a relay was made");
  }
  bool is_relayed(std::size_t /*login*/) const override { return false; }
  void send(std::size_t login, const broker::BootMessage& message) override;
  bool is_prompting(std::size_t /*login*/) const override { return false; }
  bool was_turned_away(std::size_t /*login*/) const override { return false; }
  void fail(std::size_t login, std::string_view what, std::string_view host) override;

  void carry(const Login& login, Lane& lane, Action arrival);
  void tell_broker(Login& login, const broker::BootMessage& message);
  void start_broker(Login& login);
  void hear(const Login& login, const broker::BootLine& line);
  void ended(Login& login);
  void hang_up(Login& login);
  void send_roll_call();
  std::optional<std::size_t> number_of(const Login& login) const;

  Stage& stage_;
  std::function<void(const std::string&)> on_idle_;
  std::vector<Host> hosts_;  // Of the latest tree.
  std::deque<Login> logins_;
  std::map<std::string, Login*> latest_;  // By host.
  std::set<std::string> answered_;
  int round_ = -1;
  std::deque<broker::RootBoot> boots_;
  broker::RootBoot* boot_ = nullptr;
  std::unique_ptr<io::Alarm> keep_alive_;
};

}  // namespace upmi::sim
