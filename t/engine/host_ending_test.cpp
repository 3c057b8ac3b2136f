// The tables of ending.hpp, and a host that has to end without its launcher.
#include "t/engine/bench.hpp"
#include "t/support/catch.hpp"

namespace upmi::test {
namespace {

using namespace std::chrono_literals;
using namespace engine;

// Host 1 of two, with one rank.
class Branch {
 public:
  explicit Branch(const Rules& rules) : engine(on_host_one(rules), {{2, 2}, 1, "branch"}) {
    engine.started(0, 100);
  }

  void advance(Time now) {
    act();
    engine.advance(now);
    act();
  }

  Engine engine;
  int sigterms = 0;
  bool killed = false;

 private:
  static Job on_host_one(const Rules& rules) {
    Job job = job_of(1, rules);
    job.placement.rounds = {{1, 1, 1}};
    return job;
  }

  void act() {
    while (const auto action = engine.next()) {
      if (std::holds_alternative<SignalRanks>(*action) ||
          std::holds_alternative<Terminate>(*action)) {
        ++sigterms;
      }
      killed |= std::holds_alternative<Kill>(*action);
    }
  }
};

template <class Phase, class Event>
void check_that_no_move_goes_back(Phase last_phase) {
  for (int phase = 0; phase <= static_cast<int>(last_phase); ++phase) {
    for (int event = 0; event <= static_cast<int>(Event::out_of_time); ++event) {
      const auto from = static_cast<Phase>(phase);
      REQUIRE(after(from, static_cast<Event>(event)) >= from);
    }
  }
}

TEST_CASE("no move goes back to an earlier phase") {
  check_that_no_move_goes_back<JobPhase, JobEvent>(JobPhase::hurrying);
  check_that_no_move_goes_back<HostPhase, HostEvent>(HostPhase::done);
}

TEST_CASE("a host that loses its parent kills its rank at once") {
  Branch host({});
  host.engine.lose_parent();
  host.advance(0s);
  CHECK(host.killed);
  CHECK(host.sigterms == 0);
}

TEST_CASE("it times the grace by itself, and a grace that has begun does not begin again") {
  Branch host({.grace = 5s});
  if (GENERATE(true, false)) {
    host.engine.from_parent(Order{HostEvent::terminate});
    host.advance(3s);
  }
  host.engine.lose_parent();
  host.advance(4s);
  CHECK_FALSE(host.killed);
  host.advance(5s);
  CHECK(host.killed);
  CHECK(host.sigterms == 1);
}

TEST_CASE("in a scheduler's job, the rank keeps its time only if the scheduler's SIGTERM follows") {
  const bool sigterm_follows = GENERATE(true, false);
  Branch host({.kill_after = std::nullopt, .in_scheduler_job = true});
  host.engine.from_parent(Order{GENERATE(HostEvent::go_alone, HostEvent::abandon)});
  host.advance(400ms);
  CHECK_FALSE(host.killed);
  if (sigterm_follows) host.engine.signalled(SIGTERM, SignalRoute::every_process);
  host.advance(1h);
  CHECK(host.killed == !sigterm_follows);
}

TEST_CASE("that SIGTERM is the only one, and the rank has the longer of the two times") {
  Branch host({.kill_after = 1s, .grace = 5s, .in_scheduler_job = true});
  host.engine.signalled(SIGTERM, SignalRoute::every_process);
  host.engine.lose_parent();
  host.advance(4s);
  CHECK_FALSE(host.killed);
  host.advance(5s);
  CHECK(host.killed);
  CHECK(host.sigterms == 1);
}

TEST_CASE("killing a host's front ends its ranks' time, even where a scheduler limits that time") {
  Branch host({.kill_after = std::nullopt, .in_scheduler_job = true});
  host.engine.signalled(SIGTERM, SignalRoute::every_process);
  host.advance(1h);
  CHECK_FALSE(host.killed);
  host.engine.ending().front_killed();
  host.advance(1h);
  CHECK(host.killed);
}

TEST_CASE("after a warning, a crash after finalizing does not cut the others' saving short") {
  Bench job(3, {.kill_after = std::nullopt, .in_scheduler_job = true});
  job.init_all();
  job.signal(SIGUSR1, SignalRoute::every_process);
  job.exit(0, {85});
  job.send(1, "cmd=finalize\n");
  job.exit(1, {0, SIGSEGV});
  job.advance(9min);
  CHECK(job.is_running(2));
}

TEST_CASE("a root that was held up gives one notice for a long wait") {
  Bench job(2);
  job.init_all();
  job.send(0, "cmd=barrier_in\n");
  job.advance(100s);
  CHECK(job.engine.deadline() == Time{160s});
}

}  // namespace
}  // namespace upmi::test
