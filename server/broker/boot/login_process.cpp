#include "server/broker/boot/login_process.hpp"

#include <csignal>
#include <utility>

#include "server/io/pipe.hpp"
#include "server/process/child_limits.hpp"
#include "server/process/command.hpp"
#include "server/process/proc.hpp"

namespace upmi::broker {

LoginProcess::LoginProcess(io::Loop& loop, process::ProcessCloner& cloner,
                           const LoginCommand& command,
                           const std::function<void(std::string_view)>& on_line)
    : is_ssh_(is_ssh(command.argv)) {
  io::Pipe in = io::Pipe::open();
  io::Pipe out = io::Pipe::open();
  io::Pipe err = io::Pipe::open();
  const auto ready = process::Command::prepare({.argv = command.argv}, command.environment);
  pid_ = cloner.start({.path = ready.path.c_str(),
                       .argv = process::pointers_to(ready.argv).data(),
                       .environment = process::pointers_to(ready.environment).data(),
                       .streams = {in.reader.get(), out.writer.get(), err.writer.get()},
                       .limits = process::child_limits()});
  cloner.release_descriptors();
  to_.emplace(loop, std::move(in.writer));
  out_.emplace(loop, std::move(out.reader), on_line);
  err_.emplace(loop, std::move(err.reader), on_line);
}

void LoginProcess::signal(int signal) const {
  // ssh ends its own helpers, and its process group may hold the proxy of a shared connection.
  if (running_) kill(is_ssh_ && !process::is_shell(pid_) ? pid_ : -pid_, signal);
}

void LoginProcess::note_exit() {
  running_ = false;
  for (io::LineReader* reader : {&*out_, &*err_}) {
    reader->read_some();
    reader->finish_line();  // The end of the file may come later, or never.
  }
}

void end_login_processes(io::Loop& loop, std::vector<LoginProcess*> processes, Duration patience) {
  for (LoginProcess* each : processes) each->hang_up();
  io::Timer timer(loop, [] {});
  for (const int signal : {0, SIGTERM, SIGKILL}) {
    for (const LoginProcess* each : processes) {
      if (signal != 0) each->signal(signal);
    }
    timer.start(patience);
    loop.run_until([&] {
      while (!processes.empty() && !processes.back()->running()) processes.pop_back();
      return processes.empty() || !timer.running();
    });
  }
}

}  // namespace upmi::broker
