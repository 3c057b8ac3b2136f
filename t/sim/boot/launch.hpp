// One launch: the real bootstrap of every broker, with simulated logins, network and time.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "server/broker/boot/remote_boot.hpp"
#include "server/broker/boot/root_boot.hpp"
#include "t/sim/boot/network.hpp"
#include "t/sim/boot/scenario.hpp"

namespace upmi::sim {

class Launch final : broker::Logins {
 public:
  Launch(std::uint64_t seed, bool traced);
  explicit Launch(const BootScenario& scenario);

  // Returns the mishap that ended the launch, if one did. Throws if the oracle objects.
  Mishap run();
  const BootOutcome& outcome() const { return outcome_; }

 private:
  // Does what broker::BrokerProcess and the three files of boot.hpp do in the real process. There
  // is no job, so a broker exits once the tree is up and its children have gone.
  struct BrokerProcess final : Process {
    BrokerProcess(Launch& owner, int self);
    void turn(const Action& action) override;
    void exit();

    Launch& launch;
    int number;
    bool running = false;
    bool turned_away = false;
    Station station;
    broker::WireUp wire_up;
    std::optional<broker::RemoteBoot> remote;
    // Its login, or its connection to the outer launcher.
    Lane inward;
    Lane outward;
    int login_number = 0;            // Counts the logins to this host. Only the latest is heard.
    BrokerProcess* relay = nullptr;  // The host whose relay has made that login, if one has.
    LoginCpus cpus;
  };

  bool is_open(std::size_t /*login*/) const override { return false; }
  void open(std::size_t login) override;
  void make_relay(std::size_t login, std::span<const std::size_t> hosts) override;
  bool is_relayed(std::size_t login) const override { return brokers_[login + 1].relay != nullptr; }
  void send(std::size_t login, const broker::BootMessage& message) override;
  bool is_prompting(std::size_t /*login*/) const override { return false; }
  bool was_turned_away(std::size_t login) const override { return brokers_[login + 1].turned_away; }
  void fail(std::size_t login, std::string_view what, std::string_view host) override;

  void start_root();
  std::vector<std::reference_wrapper<BrokerProcess>> brokers_behind(std::size_t login);
  void log_in(BrokerProcess& broker, BrokerProcess* relay);
  void carry(BrokerProcess& broker, Lane& lane, Duration delay, Action arrival);
  void start_remote(BrokerProcess& broker);
  void tell_root(BrokerProcess& from, broker::BootMessage message);
  void end_login(BrokerProcess& broker, const BrokerProcess& cause);
  void start_under_launcher(BrokerProcess& broker);
  void release_barrier();

  void begin(BrokerProcess& broker);
  void strike(BrokerProcess& victim);
  void damage(broker::Card& card, int owner, int reader) const;
  void end_with(std::string message);
  std::size_t login_of(int broker) const { return scenario_.way == Way::srun ? 0 : broker - 1; }

  Timeline timeline_;
  BootScenario scenario_;
  Network network_;
  std::deque<BrokerProcess> brokers_;
  std::optional<broker::RootBoot> root_;
  std::map<int, broker::Card> published_;  // Under an outer launcher.
  std::size_t under_way_ = 0;              // The root's logins that have not yet got through.
  bool over_ = false;
  BootOutcome outcome_;
};

}  // namespace upmi::sim
