// The threads of the folder. The end-to-end tests have the stacks themselves.
#include "server/look/stack_sampler.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <optional>

#include "server/look/parallel.hpp"
#include "server/process/proc.hpp"
#include "t/look/eventually.hpp"
#include "t/support/catch.hpp"

namespace upmi::look {
namespace {

struct SleepingChild {
  SleepingChild() : pid(fork()) {
    while (pid == 0) pause();
    REQUIRE(pid > 0);
  }
  ~SleepingChild() {
    kill(pid, SIGKILL);
    waitpid(pid, nullptr, 0);
  }

  int pid;
};

TEST_CASE_METHOD(SleepingChild, "a sampler can be destroyed with orders left, and another made") {
  io::Loop loop;
  std::uint32_t serial = 0;
  std::optional<engine::StackReport> report;
  const StackSampler::Hooks hooks{[&](engine::StackReport each) { report = std::move(each); }, {}};
  const auto next_order = [&] {
    return engine::SampleStacks{{.serial = ++serial, .passive = true}, {{.pid = pid}}};
  };
  for (int run = 0; run < 3; ++run) {
    StackSampler sampler(loop, "node1", hooks);
    CHECK(test::eventually([&] {
      report.reset();
      sampler.carry_out(next_order());
      loop.run_until([&] { return report.has_value(); });
      const engine::StackReport answer = report.value_or(engine::StackReport{});
      REQUIRE(answer.serial == serial);
      return answer.where.places.at(0).activity == Activity::sleeping;
    }));
    sampler.carry_out(next_order());
    sampler.carry_out(next_order());
  }
}

TEST_CASE_METHOD(SleepingChild, "a process is dying once it has exited") {
  CHECK(!process::is_dying(pid));
  kill(pid, SIGKILL);
  siginfo_t exit{};
  REQUIRE(waitid(P_PID, pid, &exit, WEXITED | WNOWAIT) == 0);
  CHECK(process::is_dying(pid));
}

TEST_CASE("work that throws fails alone") {
  const auto work = [](std::size_t index) {
    if (index == 1) throw std::bad_alloc();
  };
  CHECK(run_in_parallel(3, work, now() + std::chrono::minutes{1}) ==
        std::vector{true, false, true});
}

TEST_CASE("work that blocks is abandoned at the deadline") {
  std::promise<void> release;
  const auto work = [released = release.get_future().share()](std::size_t) { released.wait(); };
  CHECK(run_in_parallel(1, work, now() + std::chrono::milliseconds{10}) == std::vector{false});
  release.set_value();
}

}  // namespace
}  // namespace upmi::look
