// Signals: which copies count, and how long the ranks then have.
#include "t/engine/bench.hpp"
#include "t/support/catch.hpp"

using namespace upmi;
using namespace std::chrono_literals;
using Catch::Contains;

namespace {
const Rules under_scheduler{.kill_after = std::nullopt, .in_scheduler_job = true};
}

TEST_CASE("ranks have 30 s after a signal, however often it is repeated") {
  test::Bench job(2);
  for (const int signal : {SIGTERM, SIGTERM, SIGHUP}) job.signal(signal);
  job.advance(29s);
  CHECK(job.signals == std::vector{SIGTERM});
  REQUIRE(job.is_running(0));
  job.advance(30s);
  CHECK(job.status == 143);
  CHECK_THAT(job.text, Contains("had 30 s to exit (--kill-after)"));
}

TEST_CASE("only a failure soon after a warning may be the answer to that warning") {
  const auto [later, is_answer] = GENERATE(table<Duration, bool>({{9min, true}, {11min, false}}));
  test::Bench job(1);
  job.signal(SIGUSR1);
  job.advance(later);
  job.exit(0, {3});
  REQUIRE(job.status == 3);
  CHECK(job.was_warned == is_answer);
}

TEST_CASE("inside a scheduler's job they have no limit") {
  test::Bench job(2, under_scheduler);
  job.signal(SIGTERM);
  job.advance(24h);
  CHECK(job.is_running(0));
}

TEST_CASE("but they do not wait for good in a doomed barrier, or after an abort") {
  test::Bench job(2, under_scheduler);
  job.init_all();
  const bool aborts = GENERATE(true, false);
  if (!aborts) job.send(0, "cmd=barrier_in\n");
  job.signal(SIGTERM, SignalRoute::every_process);
  if (aborts) job.send(1, "cmd=abort exitcode=85\n");
  if (!aborts) job.exit(1, {85});
  job.advance(29s);
  CHECK(job.is_running(0));
  job.advance(30s);
  CHECK(job.status == 85);
}

TEST_CASE("a wrapper's copy of Ctrl-C is not a second Ctrl-C") {
  test::Bench job(2);
  job.signal(SIGINT, SignalRoute::terminal);
  job.signal(SIGINT, SignalRoute::front);
  job.advance(1s);
  CHECK(job.signals == std::vector{SIGINT});
  CHECK(job.notices ==
        "waiting up to 30 s for the ranks to exit; press Ctrl-C again to kill them\n");
  job.signal(GENERATE(SIGINT, SIGQUIT), SignalRoute::terminal);
  CHECK(job.status == 130);
}

TEST_CASE("the status after a signal is the first that a rank has chosen") {
  const auto [exit, status] =
      GENERATE(std::pair(Exit{85}, 85), std::pair(Exit{0}, 143), std::pair(Exit{0, SIGSEGV}, 139));
  test::Bench job(3);
  job.signal(SIGTERM);
  job.exit(0, {0, SIGTERM});
  job.exit(1, exit);
  job.exit(2, {143});
  CHECK(job.status == status);
}

TEST_CASE("a crash, a lost host and --timeout limit their time too") {
  Rules rules = under_scheduler;
  const int event = GENERATE(0, 1, 2);
  if (event == 0) rules.timeout = 5s;
  test::Bench job(2, rules);
  job.signal(SIGTERM, SignalRoute::every_process);
  if (event == 1) job.exit(1, {0, SIGSEGV});
  if (event == 2) job.engine.report(engine::Fact::host_lost, {CauseKind::host_lost, 1, "lost"});
  job.act();
  job.advance(29s);
  CHECK(job.is_running(0));
  job.advance(30s);
  CHECK_FALSE(job.is_running(0));
}

TEST_CASE("after a warning, the first rank to exit does not cut the others' saving short") {
  const auto [exit, waits] =
      GENERATE(std::pair(Exit{85}, true), std::pair(Exit{0, SIGTERM}, true),
               std::pair(Exit{0, SIGSEGV}, false), std::pair(Exit{0, SIGKILL}, false));
  test::Bench job(2);
  job.signal(SIGUSR1);
  job.exit(0, exit);
  job.advance(29s);
  CHECK(job.is_running(1) == waits);
  job.advance(30s);
  CHECK(job.status == exit.status());
}

TEST_CASE("in a scheduler's job, the others then have until 10 minutes after the warning") {
  const auto [first_exit, limit] = GENERATE(std::pair(1s, 600s), std::pair(3600s, 3630s));
  test::Bench job(2, under_scheduler);
  job.signal(SIGUSR1);
  job.advance(first_exit);
  job.exit(0, {85});
  job.advance(limit - 1s);
  CHECK(job.is_running(1));
  job.advance(limit);
  CHECK(job.status == 85);
}

TEST_CASE("a lost host has not saved, whatever the other ranks say") {
  // The second kind is that of a host that is held up.
  const CauseKind kind = GENERATE(CauseKind::host_lost, CauseKind::launcher_failed);
  test::Bench job(1);
  job.signal(SIGTERM);
  job.engine.report(engine::Fact::host_lost, {kind, 1, "lost"});
  job.exit(0, {85});
  CHECK(job.status == 143);
}

TEST_CASE("a signal that is passed on waits for the scheduler's own") {
  test::Bench job(1, under_scheduler);
  job.signal(SIGUSR1, SignalRoute::front);
  job.advance(100ms);
  CHECK(job.signals.empty());
  const bool scheduler_signals_ranks = GENERATE(true, false);
  if (scheduler_signals_ranks) job.signal(SIGUSR1, SignalRoute::every_process);
  job.advance(1s);
  CHECK(job.signals.size() == (scheduler_signals_ranks ? 0U : 1U));
}
