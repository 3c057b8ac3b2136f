#include <linux/futex.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <thread>

#include "libupmi/base/system.hpp"
#include "server/process/threads.hpp"
#include "t/look/eventually.hpp"
#include "t/support/catch.hpp"

namespace upmi::process {
namespace {

constexpr std::uint64_t some_address = 0x1000;
constexpr std::uint64_t no_time_limit = ~std::uint64_t{0};

Idleness asleep_in(long call, const std::array<std::uint64_t, 6>& arguments) {
  return idleness_of({getpid(), getpid()}, {call, arguments});
}

TEST_CASE("a thread that will wake by itself, or is in a call that does work, is busy") {
  CHECK(asleep_in(SYS_futex, {0, FUTEX_WAIT_PRIVATE, 0, some_address}) == Idleness::busy);
  CHECK(asleep_in(SYS_epoll_pwait, {0, 0, 0, 100}) == Idleness::busy);
  CHECK(asleep_in(SYS_ppoll, {0, 0, some_address}) == Idleness::busy);
  CHECK(asleep_in(SYS_clock_nanosleep, {}) == Idleness::busy);
  CHECK(asleep_in(SYS_read, {}) == Idleness::busy);
  CHECK(asleep_in(Halt::no_call, {}) == Idleness::busy);
}

TEST_CASE("an event loop is idle, even with the half-hour limit of a progress thread") {
  CHECK(asleep_in(SYS_epoll_pwait, {0, 0, 0, no_time_limit}) == Idleness::awaits_events);
  CHECK(asleep_in(SYS_epoll_pwait, {0, 0, 0, 1'800'000}) == Idleness::awaits_events);
}

TEST_CASE("only a private futex, or pthread_join, rules out a wakeup by another process") {
  const auto own_thread = static_cast<std::uint64_t>(getpid());
  CHECK(asleep_in(SYS_futex, {0, FUTEX_WAIT_PRIVATE}) == Idleness::awaits_sibling);
  CHECK(asleep_in(SYS_futex, {0, FUTEX_WAIT, own_thread}) == Idleness::awaits_sibling);
  CHECK(asleep_in(SYS_futex, {0, FUTEX_WAIT, 0}) == Idleness::awaits_outsider);
  CHECK(asleep_in(SYS_ppoll, {}) == Idleness::awaits_outsider);
}

TEST_CASE("the threads of a live process are judged one by one") {
  const Descriptor event(eventfd(0, 0));
  REQUIRE(event);
  std::thread poller([&] {
    pollfd wanted{event.get(), POLLIN, 0};
    poll(&wanted, 1, -1);
  });
  CHECK(test::eventually([] {
    const std::vector<Idleness> threads = idleness_of_threads(getpid());
    return std::ranges::count(threads, Idleness::awaits_outsider) > 0 &&
           std::ranges::count(threads, Idleness::busy) > 0;
  }));
  eventfd_write(event.get(), 1);
  poller.join();
}

TEST_CASE("nothing is said of the threads of a process that cannot be seen") {
  CHECK(idleness_of_threads(INT_MAX).empty());
}

}  // namespace
}  // namespace upmi::process
