// What takes brokers to their hosts, as the root sees it: ssh for one host, or srun for all.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "server/broker/boot/greeting.hpp"
#include "server/broker/boot/login_process.hpp"
#include "server/job/verdict.hpp"

namespace upmi::broker {

// A failure of a link names both of its ends, and the broker that reports it may be innocent.
inline bool is_about_a_link(std::string_view failure) { return failure.starts_with("broker "); }

// Tells a broker's messages from the login's own words, and explains a failure. It owns the login's
// process, unless a relay does. HostLogins calls it, on the loop's thread.
class Login {
 public:
  struct Hooks {
    std::function<void(const Login& from, const BootLine&)> heard;
    // Gets a line that the user should see at once.
    std::function<void(std::string_view)> show;
  };

  // Throws std::runtime_error if the command cannot be started. `round` is the current one.
  Login(io::Loop& loop, process::ProcessCloner& cloner, LoginCommand command, int round,
        Hooks hooks);
  // Asks a relay to run the command. `relay` is the login to it, and must outlive this object.
  Login(Login& relay, LoginCommand command, int round, Hooks hooks);

  Login(const Login&) = delete;
  Login& operator=(const Login&) = delete;
  ~Login();

  void send(const BootLine& line);
  // Closes its input, and sends it SIGTERM.
  void end();
  bool is_open() const { return running_ && !is_ending_; }
  bool running() const { return running_; }

  const std::string& destination() const { return command_.destination; }
  // Exactly one of these two is not null.
  LoginProcess* process() { return process_ ? &*process_ : nullptr; }
  const Login* relay() const { return relay_; }

  // Takes a line of its output.
  void hear(std::string_view line);
  // Reads its last words. Returns how it ended and what to do, in case it was not meant to.
  std::string exited(const Exit& exit);
  void note_relay_lost() { running_ = false; }

  void begin_round() { tree_is_up_ = false; }
  void note_tree_is_up() { tree_is_up_ = true; }
  // The first thing that a broker said after that about a failure of its own, if anything.
  std::string take_dying_words() { return std::exchange(dying_words_, {}); }

  // Shows the login's own words after `what`. `host` is more precise than its destination.
  std::string explain_failure(std::string_view what, std::string_view host = {});
  // Whether its last words are a question that nobody will answer.
  bool is_prompting() const;
  // Whether ssh itself has failed, for no reason that is known to last.
  bool was_turned_away() const { return was_turned_away_; }

 private:
  std::string_view advice_after(const Exit& exit) const;
  bool may_have_been_turned_away() const;
  void note_dying_words(const std::optional<BootLine>& parsed, std::string_view line);

  LoginCommand command_;
  int first_round_;
  Hooks hooks_;
  std::optional<LoginProcess> process_;
  Login* relay_ = nullptr;
  std::deque<std::string> last_words_;
  std::string dying_words_;
  bool running_ = true;
  bool is_ending_ = false;
  bool has_broker_ = false;  // A broker has spoken through it.
  bool tree_is_up_ = false;
  bool was_turned_away_ = false;
};

}  // namespace upmi::broker
