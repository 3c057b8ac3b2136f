// The root's side of the exchange in greeting.hpp: logs in to the hosts, and introduces the
// brokers. It serves one round.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "server/broker/boot/greeting.hpp"
#include "server/broker/boot/login_policy.hpp"
#include "server/broker/wire_up.hpp"

namespace upmi::broker {

// The processes that take brokers to their hosts. They are numbered from 0, like the hosts.
class Logins {
 public:
  virtual ~Logins() = default;
  // Whether it is left from an earlier round, and has been sent the NewRound of this one.
  virtual bool is_open(std::size_t login) const = 0;
  // From the root itself. It replaces a login that was turned away, or that a relay has tried.
  virtual void open(std::size_t login) = 0;
  // Turns the process that has greeted through `login` into a relay, which opens the logins to
  // `hosts`. Its own host is among them.
  virtual void make_relay(std::size_t login, std::span<const std::size_t> hosts) = 0;
  virtual bool is_relayed(std::size_t login) const = 0;
  virtual void send(std::size_t login, const BootMessage& message) = 0;
  // Whether its last words are a question that nobody will answer.
  virtual bool is_prompting(std::size_t login) const = 0;
  // Whether it may have ended because an sshd on the way had too many logins at a time.
  virtual bool was_turned_away(std::size_t login) const = 0;
  // Throws std::runtime_error with `what`, and with the login's own last words. If `host` is not
  // empty, it is the one at fault.
  virtual void fail(std::size_t login, std::string_view what, std::string_view host) = 0;
};

// It does no I/O of its own. Failures are thrown, also from the loop, as in WireUp.
class RootBoot {
 public:
  struct Setup {
    TreeOptions options;
    std::vector<std::string> hosts;  // Broker N + 1 runs on host N.
    bool shared_login = false;       // One login, srun, serves all hosts.
    std::optional<Duration> timeout;
    std::string own_host;
    std::string own_network;
    std::size_t first_spare = SIZE_MAX;  // The hosts from this one on get no rank.
    std::size_t this_host = SIZE_MAX;    // Its broker needs no ssh, so only the root can start it.
    LoginPolicy policy;
    std::string_view advice_for_silence;  // What to check if a login brings no greeting.
  };

  struct Progress {
    std::size_t hosts = 0;
    std::size_t greeted = 0;
    // Those whose brokers have not greeted. Once all have, those that have not sent their cards.
    std::vector<std::string_view> awaited;
  };

  RootBoot(io::Clock& clock, WireUp& wire_up, Logins& logins, Setup setup);

  void begin();
  void hear(std::size_t login, const BootMessage& message);
  // `how` says that the login has exited, and what to do about it.
  void login_ended(std::size_t login, std::string_view how);
  // Time in which the user keeps the launcher stopped counts against no deadline.
  void set_suspended(bool suspended) { suspended_ = suspended; }

  // Those that have had all their time to answer.
  std::vector<int> overdue_brokers() const;
  Progress progress() const;

 private:
  struct Remote {
    Duration waited{};  // For its greeting and its card together.
    bool invited = false;
    bool greeted = false;
    bool assigned = false;
    int refusals = 0;
    std::optional<Duration> retry_at;
  };

  std::size_t login_of(std::size_t host) const { return setup_.shared_login ? 0 : host; }
  std::size_t host_called(const std::string& slurm_node) const;
  void log_in_to_more();
  void make_relay(std::size_t host);
  void take_over_from_relay(std::size_t host);
  void take_greeting(std::size_t login, const Greeting& greeting);
  void take_card(const Introduction& offer);
  void assign_positions();
  bool links_early(int broker) const;
  void introduce_to_parent(int child);
  void watch_logins();
  void watch_login(std::size_t host);
  void count_wait(std::size_t host);
  bool is_awaited(std::size_t host) const;
  Duration time_to_answer(std::size_t host) const;
  std::string describe_others(std::size_t besides) const;

  WireUp& wire_up_;
  Logins& logins_;
  Setup setup_;
  TreePosition position_;
  std::vector<Remote> remotes_;
  std::map<std::string, std::size_t> slurm_nodes_;  // By name: its index among the hosts.
  std::deque<std::size_t> uninvited_;
  std::vector<std::size_t> unassigned_;  // They have greeted, and wait for their positions.
  std::size_t under_way_ = 0;  // The root's own logins that have not brought a greeting yet.
  std::size_t at_a_time_;
  bool makes_relays_ = false;
  std::size_t greeted_ = 0;
  std::map<int, Card> cards_;
  Duration elapsed_{};
  Duration slowest_needed_login_{};
  bool suspended_ = false;
  bool is_step_new_ = false;  // The shared login has been opened in this round.
  std::unique_ptr<io::Alarm> watch_;
};

}  // namespace upmi::broker
