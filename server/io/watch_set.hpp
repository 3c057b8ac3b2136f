// Thousands of descriptors behind one handle of the loop.
#pragma once

#include <sys/epoll.h>

#include <cstdint>
#include <span>

#include "server/io/loop.hpp"

namespace upmi::io {

// Each costs one system call and none of our memory, and all can be paused at once. Closing a
// descriptor removes it, though only once no process that is being cloned has a copy. So call
// remove() if a late event for the token would do harm.
class WatchSet {
 public:
  WatchSet(Loop& loop, std::function<void()> on_ready)
      : epoll_(check(epoll_create1(EPOLL_CLOEXEC), "create an epoll set")),
        poll_(loop, epoll_.get(), std::move(on_ready)) {}

  void add(int fd, std::uint32_t token, std::uint32_t events = EPOLLIN) {
    control(EPOLL_CTL_ADD, fd, token, events);
  }
  void change(int fd, std::uint32_t token, std::uint32_t events) {
    control(EPOLL_CTL_MOD, fd, token, events);
  }
  void remove(int fd) { control(EPOLL_CTL_DEL, fd, 0, 0); }
  void set_active(bool active) { poll_.set_active(active); }

  // Roughly in the order in which they became ready. Never waits.
  std::span<epoll_event> ready(std::span<epoll_event> room) const {
    const int count = epoll_wait(epoll_.get(), room.data(), static_cast<int>(room.size()), 0);
    return room.first(count > 0 ? count : 0);
  }

 private:
  void control(int operation, int fd, std::uint32_t token, std::uint32_t events) {
    epoll_event event{events, {.u32 = token}};
    check(epoll_ctl(epoll_.get(), operation, fd, &event), "watch a rank's descriptor");
  }

  Descriptor epoll_;
  Poll poll_;
};

}  // namespace upmi::io
