// The process behind a login: ssh for one host, or srun for all.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "server/broker/boot/login_command.hpp"
#include "server/io/line_reader.hpp"
#include "server/io/pipe_writer.hpp"
#include "server/process/cloner.hpp"

namespace upmi::broker {

// Owns the process's three streams, and passes lines on without reading them. Its owner, a Login or
// a LoginRelay, reaps the process. Used on the loop's thread.
class LoginProcess {
 public:
  // `on_line` gets standard output and error alike. Throws if the command cannot be started.
  LoginProcess(io::Loop& loop, process::ProcessCloner& cloner, const LoginCommand& command,
               const std::function<void(std::string_view)>& on_line);

  LoginProcess(const LoginProcess&) = delete;
  LoginProcess& operator=(const LoginProcess&) = delete;

  void write(std::string_view text) { to_->write(text); }
  void hang_up() { to_->close(); }
  void signal(int signal) const;

  int pid() const { return pid_; }
  bool running() const { return running_; }
  // Call when the process has been reaped. Passes on its last lines.
  void note_exit();

  // What has come on standard output and error since their last line feeds.
  std::array<std::string_view, 2> unfinished_lines() const {
    return {out_->unfinished(), err_->unfinished()};
  }

 private:
  std::optional<io::PipeWriter> to_;
  std::optional<io::LineReader> out_;
  std::optional<io::LineReader> err_;
  int pid_ = 0;
  bool is_ssh_;
  bool running_ = true;
};

// Hangs up on all of them, and runs the loop until they have exited. Each time that `patience` runs
// out, the rest get SIGTERM and then SIGKILL: a login to a host that was cut off would never end.
void end_login_processes(io::Loop& loop, std::vector<LoginProcess*> processes, Duration patience);

}  // namespace upmi::broker
