#include "server/pmix/library.hpp"

#include <sys/wait.h>

#include <csignal>

#include "server/io/pipe.hpp"
#include "server/pmix/installation.hpp"

namespace upmi::pmix {

Library::Library(const Surroundings& around, const OwnLibrary* own,
                 std::function<void(std::string_view)> on_words) {
  const auto path = find_server_program();
  if (!path) throw std::runtime_error(why_no_server_program());
  auto [ours, theirs] = socket_pair();
  io::Pipe words = io::Pipe::open();
  const process::Environment environment = server_environment(process::own_environment(), own);
  const std::vector<const char*> variables = process::pointers_to(environment);
  const char* argv[] = {path->c_str(), nullptr};
  process::ChildSetup setup{path->c_str(), argv, variables.data()};
  setup.streams = {-1, words.writer.get(), words.writer.get()};
  setup.socket = theirs.get();
  control_.emplace(std::move(ours), around.watched, around.token);
  words_.emplace(around.loop, std::move(words.reader), std::move(on_words));
  pid_ = around.cloner.start(setup);
  around.cloner.release_descriptors();
}

Library::~Library() {
  if (pid_ == 0) return;
  control_.reset();
  const Duration patience = had_client_ ? std::chrono::seconds{1} : Duration{};
  const Duration end = io::monotonic_now() + patience;
  while (io::monotonic_now() < end) {
    if (waitpid(pid_, nullptr, WNOHANG) != 0) return;
    usleep(200);
  }
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void Library::send(const ToLibrary& message) {
  if (std::holds_alternative<AddNamespace>(message)) ++additions_;
  control_.value().send(io::frame(message));
}

Descriptor Library::connect() {
  auto [ours, theirs] = socket_pair();
  had_client_ = true;
  control_.value().send(io::frame(ToLibrary{NewClient{}}), std::move(theirs));
  return std::move(ours);
}

std::vector<FromLibrary> Library::receive() {
  io::Stream& control = control_.value();
  control.flush();
  control.receive();
  std::vector<FromLibrary> messages;
  while (const auto body = control.take_frame()) {
    messages.push_back(
        decode<FromLibrary>(*body).value_or(Failed{"it sent a message that makes no sense"}));
    if (const auto* added = std::get_if<Added>(&messages.back())) {
      --additions_;
      version_ = added->version;
    }
  }
  return messages;
}

void Library::note_exit() {
  pid_ = 0;
  words_.value().read_some();
}

}  // namespace upmi::pmix
