#include "server/look/helper.hpp"

#include <poll.h>

#include "server/io/stream.hpp"
#include "server/process/cloner.hpp"
#include "server/process/environment.hpp"
#include "server/process/installation.hpp"

namespace upmi::look {
namespace {

std::optional<std::string> find_program() {
  return process::find_private_file(UPMI_STACKS_PROGRAM, "server/look");
}

upmi_deadline for_sockets(Deadline deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - now());
  return deadline_after(std::max(left, std::chrono::milliseconds{1}));
}

}  // namespace

std::optional<std::string> Helper::why_missing() {
  if (UPMI_HAVE_LIBDW == 0)
    return "this upmi was built without libdw; build it with -Dlibdw=enabled";
  if (!find_program()) return UPMI_STACKS_PROGRAM " is missing; install upmi again";
  return std::nullopt;
}

void Helper::start() {
  const std::string path = find_program().value_or(UPMI_STACKS_PROGRAM);
  auto [ours, theirs] = socket_pair();
  const process::Environment environment = process::own_environment();
  const char* argv[] = {path.c_str(), UPMI_RELEASE, nullptr};
  pid_ = process::ProcessCloner().start({.path = path.c_str(),
                                         .argv = argv,
                                         .environment = process::pointers_to(environment).data(),
                                         .socket = theirs.get()});
  socket_ = std::move(ours);
}

void Helper::check_on_it() {
  pollfd state{socket_.get(), POLLIN, 0};
  if (poll(&state, 1, 0) > 0) stop();
}

void Helper::tell(const Request& request, Deadline deadline, int attached) {
  if (!socket_) start();
  if (!io::send_frame(socket_.get(), io::frame(request), for_sockets(deadline), attached)) {
    fail(deadline);
  }
}

std::string Helper::receive(Deadline deadline) {
  auto bytes = io::receive_frame(socket_.get(), for_sockets(deadline));
  if (!bytes) fail(deadline);
  return std::move(*bytes);
}

void Helper::fail(Deadline deadline) {
  stop();
  throw std::runtime_error(now() >= deadline
                               ? "reading the program's files took too long; try again"
                               : UPMI_STACKS_PROGRAM " ended early; is libdw installed there?");
}

}  // namespace upmi::look
