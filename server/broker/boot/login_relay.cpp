#include "server/broker/boot/login_relay.hpp"

#include <chrono>
#include <csignal>
#include <stdexcept>
#include <utility>
#include <vector>

#include "libupmi/base/overloaded.hpp"

namespace upmi::broker {

LoginRelay::LoginRelay(io::Loop& loop, std::function<void(const BootMessage&)> tell_root)
    : loop_(loop), tell_root_(std::move(tell_root)) {}

void LoginRelay::hear(const BootMessage& message) {
  std::visit(Overloaded{
                 [&](const OpenLogin& request) { open(request); },
                 [&](const RelayedText& relayed) {
                   if (LoginProcess* login = login_to(relayed.host)) login->write(relayed.text);
                 },
                 [&](const CloseLogin& request) {
                   LoginProcess* login = login_to(request.host);
                   if (login == nullptr) return;
                   login->hang_up();
                   login->signal(SIGTERM);
                 },
                 [&](const auto& /*other*/) {},
             },
             message);
}

void LoginRelay::open(const OpenLogin& request) try {
  const auto pass_up = [this, host = request.host](std::string_view line) {
    // Encoded, a longer line would not fit the root's LineReader. No broker writes one.
    constexpr std::size_t longest_line = std::size_t{24} << 10;
    if (!line.empty()) tell_root_(RelayedText{host, std::string(line.substr(0, longest_line))});
  };
  if (request.argv.empty()) return;
  const LoginCommand command{.argv = request.argv, .environment = environment_for_ssh()};
  const auto [entry, is_new] = logins_.try_emplace(request.host, loop_, cloner_, command, pass_up);
  if (is_new) hosts_by_pid_[entry->second.pid()] = request.host;
} catch (const std::runtime_error&) {
  // The root then makes this login itself.
  tell_root_(LoginEnded{request.host, {.code = not_executable_status}});
}

LoginProcess* LoginRelay::login_to(const std::string& host) {
  const auto found = logins_.find(host);
  return found != logins_.end() ? &found->second : nullptr;
}

void LoginRelay::child_exited(int pid, const Exit& exit) {
  const auto entry = hosts_by_pid_.extract(pid);
  if (entry.empty()) return;
  logins_.at(entry.mapped()).note_exit();
  tell_root_(LoginEnded{entry.mapped(), exit});
}

void LoginRelay::close() {
  std::vector<LoginProcess*> processes;
  processes.reserve(logins_.size());
  for (auto& [host, login] : logins_) processes.push_back(&login);
  end_login_processes(loop_, std::move(processes), std::chrono::milliseconds{500});
}

}  // namespace upmi::broker
