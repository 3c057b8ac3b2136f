#include "plugins/simple/channel.hpp"

#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/launch.hpp"
#include "libupmi/base/waiting.hpp"
#include "plugins/common/tcp.hpp"

namespace upmi::plugins::simple {
namespace {

// Hydra serves a whole hwloc topology as one value.
constexpr std::size_t max_line_size = std::size_t{16} << 20;

Failure lost(int error) {
  if (error == 0 || error == EPIPE || error == ECONNRESET) {
    return Failure(UPMI_ELAUNCHER, "the launcher closed the PMI connection");
  }
  return Failure(UPMI_ELAUNCHER, "the PMI connection failed: ", error_text(error));
}

// Without a deadline, blocking in the call itself saves a poll for each request.
int wait_flag(upmi_deadline deadline) { return deadline == UPMI_NO_DEADLINE ? 0 : MSG_DONTWAIT; }

}  // namespace

void Channel::send(std::string_view bytes, upmi_deadline deadline) {
  const std::lock_guard lock(sending_);
  // The launcher would take an abort for the rest of that request, and never show its message.
  if (cut_short_) throw Failure(UPMI_ELAUNCHER, "an earlier request was cut short");
  require_same_socket(socket_, identity_);
  while (!bytes.empty()) {
    const ssize_t sent =
        ::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL | wait_flag(deadline));
    if (sent >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(sent));
      cut_short_ = !bytes.empty();
    } else if (errno == EAGAIN) {
      await_ready(socket_, POLLOUT, deadline);
    } else if (errno != EINTR) {
      throw lost(errno);
    }
  }
}

std::string_view Channel::read_line(upmi_deadline deadline) {
  std::size_t searched = 0;
  while (true) {
    const std::string_view unread = std::string_view(received_).substr(consumed_);
    if (const std::size_t end = unread.find('\n', searched); end != std::string_view::npos) {
      consumed_ += end + 1;
      return unread.substr(0, end);
    }
    searched = unread.size();
    if (searched > max_line_size) {
      throw Failure(UPMI_ELAUNCHER, "the launcher sent an endless line: ", quote(unread));
    }
    receive(deadline);
  }
}

std::string_view Channel::read(std::size_t size, upmi_deadline deadline) {
  while (received_.size() - consumed_ < size) receive(deadline);
  consumed_ += size;
  return std::string_view(received_).substr(consumed_ - size, size);
}

std::string_view Channel::read_some(upmi_deadline deadline) {
  if (consumed_ == received_.size()) receive(deadline);
  return read(received_.size() - consumed_, deadline);
}

void Channel::await_hang_up(upmi_deadline deadline) const {
  is_ready(socket_, POLLRDHUP, deadline);
}

bool Channel::has_input(upmi_deadline deadline) const {
  return consumed_ < received_.size() || is_ready(socket_, POLLIN, deadline);
}

bool Channel::is_drained() const {
  int unread = 0;
  return ioctl(socket_, SIOCOUTQ, &unread) == 0 && unread == 0;
}

void Channel::receive(upmi_deadline deadline) {
  received_.erase(0, std::exchange(consumed_, 0));
  char block[4096];
  while (true) {
    Received got = receive_some(socket_, block, wait_flag(deadline));
    if (got.lost_attached) {
      throw Failure(UPMI_ESYSTEM,
                    "no descriptor is free for the launcher's shared memory; "
                    "raise ulimit -n, or set UPMI_FAST_PATH=0");
    }
    if (got.size > 0) {
      std::ranges::move(got.attached, std::back_inserter(descriptors_));
      received_.append(block, static_cast<std::size_t>(got.size));
      return;
    }
    if (got.size == 0) throw lost(0);
    if (errno == EAGAIN) {
      await_ready(socket_, POLLIN, deadline);
    } else if (errno != EINTR) {
      throw lost(errno);
    }
  }
}

Descriptor connect_to(std::string_view address, upmi_deadline deadline) {
  const std::size_t colon = address.rfind(':');
  const auto port = parse_number<std::uint16_t>(address.substr(colon + 1));
  if (colon == std::string_view::npos || !port) {
    throw Failure(UPMI_ENOMETHOD, "PMI_PORT is ", quote(address), ", not HOST:PORT");
  }
  return connect_tcp(std::string(address.substr(0, colon)), *port, "PMI_PORT " + quote(address),
                     deadline);
}

}  // namespace upmi::plugins::simple
