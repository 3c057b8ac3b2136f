// A process that takes brokers to their hosts: ssh for one host, or srun for all.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "server/broker/boot/greeting.hpp"
#include "server/broker/boot/login_command.hpp"
#include "server/io/line_reader.hpp"
#include "server/io/pipe_writer.hpp"
#include "server/job/verdict.hpp"
#include "server/process/cloner.hpp"

namespace upmi::broker {

// A failure of a link names both of its ends, and the broker that reports it may be innocent.
inline bool is_about_a_link(std::string_view failure) { return failure.starts_with("broker "); }

// Owns the process and its three streams. HostLogins calls it, on the loop's thread.
class Login {
 public:
  // Throws std::runtime_error if the command cannot be started. `round` is the current one.
  Login(io::Loop& loop, process::ProcessCloner& cloner, LoginCommand command, int round,
        std::function<void(const BootLine&)> on_line);

  Login(const Login&) = delete;
  Login& operator=(const Login&) = delete;
  ~Login();

  void send(const BootLine& line) { to_->write(format_boot_line(line)); }
  void hang_up();
  bool is_open() const { return running_ && !has_hung_up_; }

  int pid() const { return pid_; }
  // Reads its last words. Returns how it ended and what to do, in case it was not meant to.
  std::string exited(const Exit& exit);
  void signal(int signal) const;
  bool running() const { return running_; }

  void begin_round() { tree_is_up_ = false; }
  void note_tree_is_up() { tree_is_up_ = true; }
  // The first thing that a broker said after that about a failure of its own, if anything.
  std::string take_dying_words() { return std::exchange(dying_words_, {}); }

  // Shows the login's own words after `what`. `host` is more precise than its destination.
  std::string explain_failure(std::string_view what, std::string_view host = {});
  // Whether its last words are a question that nobody will answer.
  bool is_prompting() const;
  // Whether they tell of an sshd that hung up before it had said who it is.
  bool was_turned_away() const;

 private:
  void hear(std::string_view line);
  std::string_view advice_after(const Exit& exit) const;
  bool has_said(std::initializer_list<std::string_view> phrases) const;
  void note_dying_words(const std::optional<BootLine>& parsed, std::string_view line);

  LoginCommand command_;
  int first_round_;
  std::function<void(const BootLine&)> on_line_;
  std::optional<io::PipeWriter> to_;
  std::optional<io::LineReader> out_;
  std::optional<io::LineReader> err_;
  std::deque<std::string> last_words_;
  std::string dying_words_;
  int pid_ = 0;
  bool running_ = true;
  bool has_hung_up_ = false;
  bool has_broker_ = false;  // A broker has spoken through it.
  bool tree_is_up_ = false;
};

}  // namespace upmi::broker
