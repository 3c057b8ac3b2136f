// The root's logins. They last as long as the launch, and can link the hosts into a tree again and
// again.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "server/broker/boot/login.hpp"
#include "server/broker/boot/root_boot.hpp"

namespace upmi::broker {

// A tree could not be linked.
struct LoginFailure : std::runtime_error {
  LoginFailure(const std::string& text, std::vector<int> at_fault, int likeliest)
      : runtime_error(text), brokers(std::move(at_fault)), suspect(likeliest) {}

  std::vector<int> brokers;  // Those that are known to be at fault.
  int suspect;  // If none is: the broker that has reported the failure, or the last of srun's.
};

// Owns one Login for each host and each relay, or one srun for all, and the RootBoot of the current
// round. RootBoot decides when to log in and what to say, and this class does it. Used on the
// loop's thread.
class HostLogins final : Logins {
 public:
  struct Hooks {
    // Gets the name of a host whose broker has said that it has no rank left.
    std::function<void(const std::string& host)> idle;
    // A broker of the current tree has had that signal.
    std::function<void(int signal)> signalled;
    // Gets a line of srun's own, which the user should see at once.
    std::function<void(std::string_view)> show;
  };

  HostLogins(io::Loop& loop, Cluster cluster, TreeOptions options, LoginPolicy policy, Hooks hooks);

  // Begins a round in which no tree is linked. Each broker leaves its tree, and then greets.
  void call_roll();
  // Whether that broker of the latest tree has greeted in this round, and is still there.
  bool has_answered(int broker) const {
    return answered_.contains(cluster_.hosts.at(broker - 1).name);
  }
  // Begins a round that links `hosts`, and logs in to those that have no login any more. `wire_up`
  // must last until the next round. Failures come out of the loop, also as a LoginFailure.
  void link(std::vector<Host> hosts, WireUp& wire_up, RootBoot::Setup setup);
  // Call when that tree is up. Ends the logins of all other hosts.
  void note_tree_is_up();
  // Call when that tree has failed, before its wire-up is destroyed.
  void give_up_linking() { boot_.reset(); }
  // After a failure of srun, so that the next round has a new one.
  void end_all();

  const Cluster& cluster() const { return cluster_; }
  // Of the tree that is being linked.
  RootBoot::Progress progress() const { return boot_.value().progress(); }
  void child_exited(int pid, const Exit& exit);
  void set_suspended(bool suspended);

  // What brokers have said about failures of their own, since the last call. A line each.
  std::vector<std::string> take_dying_words();
  // Runs the loop until all logins have ended.
  void close();

 private:
  struct Relay {
    std::unique_ptr<Login> login;
    std::vector<std::string> hosts;  // Those that the relay was told to log in to.
  };

  bool is_open(std::size_t login) const override;
  void open(std::size_t login) override;
  void make_relay(std::size_t login, std::span<const std::size_t> hosts) override;
  bool is_relayed(std::size_t login) const override { return at(login).relay() != nullptr; }
  void send(std::size_t login, const BootMessage& message) override;
  bool is_prompting(std::size_t login) const override { return at(login).is_prompting(); }
  bool was_turned_away(std::size_t login) const override { return at(login).was_turned_away(); }
  void fail(std::size_t login, std::string_view what, std::string_view host) override;

  bool is_shared() const { return cluster_.launcher == Launcher::slurm; }
  std::string key_of(std::size_t login) const;
  Login& at(std::size_t login) const { return *logins_.at(key_of(login)); }
  std::optional<std::size_t> login_called(const std::string& key) const;
  Login::Hooks hooks_for(const std::string& key);
  void add(const std::string& key, std::unique_ptr<Login> login);
  void reserve_descriptors_for_all();
  void hear(const std::string& key, const Login& from, const BootLine& line);
  void hear_relay(const Login& relay, const BootMessage& message);
  Login* login_through(const Login& relay, const std::string& host) const;
  void note_exit(const std::string& key, const Exit& exit);
  void note_relay_exit(Relay& relay, const Exit& exit);
  void send_roll_call();
  std::vector<int> brokers_at_fault(std::size_t login, std::string_view what,
                                    std::string_view host) const;

  io::Loop& loop_;
  Cluster cluster_;                                  // With the hosts of the latest tree.
  std::map<std::string, std::size_t> host_numbers_;  // By name: its index among those.
  TreeOptions options_;
  LoginPolicy policy_;
  Hooks hooks_;
  process::ProcessCloner cloner_;
  std::map<const Login*, Relay> relays_;  // They outlast the logins that go through them.
  std::map<std::string, std::unique_ptr<Login>> logins_;  // By host name. srun's is empty.
  std::map<int, std::string> keys_by_pid_;  // Of the processes that have not been reaped.
  std::size_t reserved_logins_;             // How many logins have descriptors reserved.
  int round_ = -1;
  std::set<std::string> answered_;
  std::optional<RootBoot> boot_;
  bool is_suspended_ = false;
  io::Timer keep_alive_;
};

// Makes room for that many more logins. Throws StartError, with the limit that is needed.
void reserve_login_descriptors(std::size_t logins);

}  // namespace upmi::broker
