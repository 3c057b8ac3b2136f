// CallTimer with made-up samples, a made-up kernel and a made-up clock.
#include "server/look/call_timer.hpp"

#include <sys/syscall.h>

#include <csignal>

#include "libupmi/base/system.hpp"
#include "t/support/catch.hpp"

namespace upmi::look {
namespace {

using namespace std::chrono_literals;

// Each frame is a function and its module, from the innermost. The program is "app".
ThreadSample running_in(int tid,
                        std::initializer_list<std::pair<std::string, std::string>> frames) {
  ThreadSample thread{.id = {1, tid}, .stack = {.complete = true}};
  for (const auto& [function, module] : frames) {
    thread.stack.entries.push_back(
        {{.function = function, .module = "/" + module, .in_program = module == "app"}});
  }
  return thread;
}

ThreadSample main_thread_in(const std::string& call) {
  return running_in(1, {{call, "libmpi.so"}, {"main", "app"}});
}

ThreadSample sleeping_worker() {
  ThreadSample thread = running_in(2, {{"pthread_cond_wait", "libc.so.6"}, {"work", "app"}});
  thread.activity = Activity::sleeping;
  thread.halt = {.call = SYS_futex};
  thread.idleness = process::Idleness::awaits_sibling;
  return thread;
}

// A rank whose main thread spins in MPI_Recv, and that is sampled once a second.
struct TimedRank : CallTimer::Probes {
  struct FakeBreakpoint : Breakpoint {
    explicit FakeBreakpoint(TimedRank& owner) : rank(owner), set_at(owner.returns) {
      ++rank.breakpoints;
    }
    ~FakeBreakpoint() override { --rank.breakpoints; }
    bool may_have_fired() const override { return rank.returns != set_at; }

    TimedRank& rank;
    int set_at;
  };

  std::unique_ptr<Breakpoint> set_breakpoint(int /*tid*/, const ReturnPoint& /*point*/) override {
    if (breakpoint_error != 0) throw SystemError("set a breakpoint", breakpoint_error);
    return std::make_unique<FakeBreakpoint>(*this);
  }
  CallTimer::Traffic traffic() override { return moved; }
  void forget_touched_memory() override { moved.touched = 0; }
  process::ThreadTimes times_of(int /*tid*/) override { return cpu; }
  bool has_active_child() override { return child_is_active; }

  engine::CallTimes after(Duration time) {
    context.time += time;
    return timer.update(sample, *this, context);
  }
  // The last of so many answers.
  engine::CallTimes after_samples(int count) {
    for (; count > 1; --count) after(1s);
    return after(1s);
  }
  static Duration age_in(const engine::CallTimes& times) {
    return times.longest ? times.longest->age : -1s;
  }

  ProcessSample sample{1, {main_thread_in("PMPI_Recv")}};
  CallTimer::Context context{.timing = {.pause = 1s, .thorough = true}};
  int returns = 0;
  int breakpoints = 0;
  int breakpoint_error = 0;
  CallTimer::Traffic moved;
  process::ThreadTimes cpu;
  bool child_is_active = false;
  CallTimer timer;
};

TEST_CASE_METHOD(TimedRank, "a call's time counts from the second sample that finds it") {
  const engine::CallTimes first = after(1s);
  CHECK((!first.at_work && first.any_unconfirmed && !first.longest));
  CHECK(age_in(after(1s)) == 0s);
  const engine::CallTimes later = after_samples(3);
  CHECK((age_in(later) == 3s && later.still_for == 3s));
  CHECK((!later.at_work && !later.any_unconfirmed && later.any_awaits_peer));
}

TEST_CASE_METHOD(TimedRank, "a loop of calls with equal stacks is at work") {
  after_samples(5);
  ++returns;
  const engine::CallTimes returned = after(1s);
  CHECK((returned.at_work && !returned.longest && breakpoints == 1));
  CHECK(after_samples(2).still_for == 1s);
}

TEST_CASE_METHOD(TimedRank, "a call from another place starts the count again") {
  after_samples(5);
  ++sample.threads[0].stack.entries[1].program_counter;
  CHECK(after(1s).at_work);
  CHECK(age_in(after(1s)) == 0s);
}

TEST_CASE_METHOD(TimedRank, "a rank that leaves MPI, is stopped or exits loses its breakpoint") {
  after_samples(3);
  SECTION("leaves") { sample.threads = {running_in(1, {{"main", "app"}})}; }
  SECTION("is stopped") { sample.threads[0].activity = Activity::stopped; }
  SECTION("exits") { sample.threads.clear(); }
  CHECK((after(1s).at_work && breakpoints == 0));
}

TEST_CASE_METHOD(TimedRank, "the time for which the job was suspended does not count") {
  after_samples(2);
  CHECK(age_in(after(1h)) == 2s);
}

TEST_CASE_METHOD(TimedRank, "a call that moves data is long, but not still") {
  after_samples(5);
  for (int i = 0; i < 3; ++i) {
    (i == 0 ? moved.read_and_written : moved.touched) += 16 << 20;
    const engine::CallTimes times = after(1s);
    CHECK((age_in(times) == 4s + i * 1s && times.still_for == 0s));
  }
  CHECK(after(1s).still_for == 1s);
}

TEST_CASE_METHOD(TimedRank, "a rank that waits for a CPU is not still until it has had one") {
  after_samples(2);
  cpu = {.running = 1ms, .runnable = 3s};
  CHECK(after_samples(3).still_for == 0s);
  cpu.running = 200ms;
  CHECK(after(1s).still_for == 4s);
}

TEST_CASE_METHOD(TimedRank, "a rank that polls with tiny sleeps needs many turns, but little CPU") {
  sample.threads = {main_thread_in("PMPI_Finalize")};
  after_samples(2);
  cpu = {.running = 20ms, .runnable = 30s};
  // upmi's own stops can cause this many.
  for (int i = 0; i < 30; ++i) {
    sample.threads[0].status.sleeps += 3;
    CHECK(after(1s).still_for == 0s);
  }
  sample.threads[0].status.sleeps += 1000;
  CHECK(after(1s).still_for == 31s);
}

TEST_CASE_METHOD(TimedRank, "only thorough samples prove that a rank is still") {
  after_samples(5);
  context.timing.thorough = false;
  CHECK(after(1s).still_for == 0s);
  context.timing.thorough = true;
  CHECK(after_samples(2).still_for == 1s);
}

TEST_CASE_METHOD(TimedRank, "a call that needs no other rank is timed, but is no deadlock") {
  sample.threads = {main_thread_in("PMPI_Comm_accept")};
  const engine::CallTimes times = after_samples(4);
  CHECK((times.at_work && age_in(times) == 2s));
}

TEST_CASE_METHOD(TimedRank, "MPI_Init is timed only while the rank is in a barrier") {
  sample.threads = {main_thread_in("PMPI_Init")};
  CHECK(!after_samples(4).longest);
  context.in_barrier = true;
  CHECK(age_in(after_samples(4)) == 2s);
}

TEST_CASE_METHOD(TimedRank, "a progress thread and a sleeping worker do not hide a deadlock") {
  sample.threads.push_back(sleeping_worker());
  sample.threads.push_back(running_in(3, {{"progress", "libucs.so.0"}, {"clone", "libc.so.6"}}));
  CHECK(after_samples(4).still_for == 2s);
}

TEST_CASE_METHOD(TimedRank, "another thread that can act keeps the rank at work") {
  ThreadSample& other = sample.threads.emplace_back(sleeping_worker());
  REQUIRE(!after_samples(4).at_work);
  SECTION("it has woken meanwhile") { ++other.status.sleeps; }
  SECTION("another process can wake it") { other.idleness = process::Idleness::awaits_outsider; }
  SECTION("an alarm can wake it") { other.status.caught = 1 << (SIGALRM - 1); }
  SECTION("a GPU can wake it") { other.stack.entries[0].frame.module = "/libcuda.so.1"; }
  SECTION("it computes") { other = running_in(2, {{"work", "app"}}); }
  SECTION("it could not be captured") { other = {{1, 2}}; }
  CHECK(after(1s).at_work);
}

TEST_CASE_METHOD(TimedRank, "without a breakpoint nothing is proved, and a lasting cause is told") {
  breakpoint_error = GENERATE(EPERM, ETIMEDOUT);
  const engine::CallTimes times = after_samples(4);
  CHECK((times.at_work && !times.longest));
  CHECK(times.obstacle.has_value() == (breakpoint_error == EPERM));
}

TEST_CASE_METHOD(TimedRank, "a rank under a debugger is at work") {
  after_samples(4);
  sample.obstacle = {"a debugger is attached", true};
  const engine::CallTimes times = after(1s);
  CHECK((times.at_work && times.obstacle && breakpoints == 0));
}

ThreadSample asleep(ThreadSample thread, process::Idleness idleness) {
  thread.activity = Activity::sleeping;
  thread.halt = {.call = SYS_futex};
  thread.idleness = idleness;
  return thread;
}

ThreadSample torch_thread_in(int tid, const std::string& function) {
  return running_in(tid, {{"wait", "libc.so.6"}, {function, "libtorch_cpu.so"}, {"", "libc.so.6"}});
}

// A rank of a --torch job that waits in a collective of Gloo's.
struct GlooRank : TimedRank {
  enum Thread : std::uint8_t { script, worker, loop, server };

  GlooRank() {
    using enum process::Idleness;
    sample.threads = {
        asleep(running_in(1, {{"c10d::Work::wait(long)", "libtorch_cpu.so"}, {"", "python3"}}),
               awaits_sibling),
        asleep(torch_thread_in(2, "gloo::transport::tcp::UnboundBuffer::waitRecv(int*)"), busy),
        asleep(torch_thread_in(3, "gloo::transport::tcp::Loop::run()"), busy),
        asleep(torch_thread_in(4, "uv__io_poll"), awaits_events)};
    context.speaks_pmi = false;
    context.timing.is_torch_job = true;
  }
};

TEST_CASE_METHOD(GlooRank, "a deadlock in Gloo needs no breakpoint, and its event loop may wake") {
  after_samples(3);
  sample.threads[loop].status.sleeps += 100;
  SECTION("asleep") {}
  SECTION("awake, and without a stack") { sample.threads[loop] = {{1, 3}}; }
  const engine::CallTimes times = after(1s);
  CHECK((times.still_for == 3s && times.any_awaits_peer && times.any_in_torch && breakpoints == 0));
  CHECK(times.torch_doubt.empty());
}

TEST_CASE_METHOD(GlooRank, "a collective that may get on is no deadlock") {
  REQUIRE(after_samples(4).still_for == 3s);
  SECTION("a message has woken the worker") { ++sample.threads[worker].status.sleeps; }
  SECTION("the worker waits for a CPU") { sample.threads[worker].activity = Activity::running; }
  SECTION("the worker reduces") { sample.threads[worker] = torch_thread_in(2, "gloo::sum"); }
  SECTION("no worker waits for a peer") { sample.threads.erase(sample.threads.begin() + worker); }
  SECTION("the loop receives") { moved.touched += 16 << 20; }
  SECTION("the loop waits for a CPU") { cpu.runnable = 3s; }
  SECTION("the store has served") { ++sample.threads[server].status.sleeps; }
  SECTION("the store asks DNS") { sample.threads[server].idleness = process::Idleness::busy; }
  SECTION("the wait has a timeout") { sample.threads[script].idleness = process::Idleness::busy; }
  SECTION("a child may be the peer") { child_is_active = true; }
  SECTION("the peer may be in another launch") { context.timing.is_torch_job = false; }
  CHECK(after(1s).still_for.value_or(0s) == 0s);
}

TEST_CASE_METHOD(GlooRank, "touched memory may creep up, but a slow sender is at work") {
  const bool sends = GENERATE(false, true);
  for (int i = 0; i < 60; ++i) {
    (sends ? moved.read_and_written : moved.touched) += 8 << 10;
    after(1s);
  }
  CHECK((after(1s).still_for == 60s) != sends);
}

TEST_CASE_METHOD(GlooRank, "a rank that sleeps between tries to reach the store is at work") {
  sample.threads = {asleep(running_in(1, {{"nanosleep", "libc.so.6"},
                                          {"c10d::TCPStore::TCPStore(int)", "libtorch_cpu.so"},
                                          {"", "python3"}}),
                           process::Idleness::busy)};
  context.timing.times_torch_calls = true;
  const engine::CallTimes times = after_samples(4);
  CHECK((times.at_work && age_in(times) == 2s));
}

TEST_CASE_METHOD(GlooRank, "only the main thread's wait for a key or a message is timed") {
  const int tid = GENERATE(1, 5);
  const char* wait =
      GENERATE("c10d::TCPStore::doWait(int)", "c10d::ProcessGroupGloo::RecvWork::wait(long)");
  sample.threads = {asleep(running_in(tid, {{wait, "libtorch_cpu.so"}, {"", "python3"}}),
                           process::Idleness::busy)};
  context.timing.times_torch_calls = true;
  const engine::CallTimes times = after_samples(4);
  CHECK(times.at_work);
  CHECK(times.longest.has_value() == (tid == 1));
}

TEST_CASE_METHOD(GlooRank, "NCCL rules out a proof, and that is told") {
  sample.threads.push_back(asleep(torch_thread_in(5, "c10d::ProcessGroupNCCL::Watchdog::run()"),
                                  process::Idleness::busy));
  const engine::CallTimes times = after_samples(4);
  CHECK(times.at_work);
  CHECK_THAT(times.torch_doubt, Catch::Contains("--silence-timeout"));
}

}  // namespace
}  // namespace upmi::look
