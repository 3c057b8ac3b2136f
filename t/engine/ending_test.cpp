// What the ending waits for, and what it tells.
#include "t/engine/bench.hpp"
#include "t/support/catch.hpp"

using namespace upmi;
using namespace std::chrono_literals;
using Catch::Contains;

TEST_CASE("with a grace, survivors get SIGTERM and decide nothing") {
  test::Bench job(3, {.grace = 5s});
  job.exit(0, {3});
  CHECK(job.terminated == std::vector{1, 2});
  job.exit(1, {9});
  job.advance(4s);
  CHECK(job.is_running(2));
  job.advance(5s);
  CHECK(job.status == 3);
  CHECK_THAT(job.text,
             Contains("rank 1 got SIGTERM, and exited within") && Contains("killed rank 2,"));
}

TEST_CASE("the grace ends once every survivor waits in a barrier that cannot complete") {
  test::Bench job(3, {.grace = 1h});
  job.init_all();
  job.exit(0, {3});
  job.advance(1s);
  job.send(1, "cmd=barrier_in\n");
  CHECK(job.is_running(1));
  job.send(2, "cmd=barrier_in\n");
  CHECK(job.status == 3);
  CHECK_THAT(job.text, Contains("killed ranks 1-2, which were waiting in barrier 1"));
}

TEST_CASE("a survivor that was in the barrier before may be saving in its handler") {
  test::Bench job(2, {.grace = 1h});
  job.init_all();
  job.send(1, "cmd=barrier_in\n");
  job.exit(0, {3});
  job.advance(59min);
  CHECK(job.is_running(1));
}

TEST_CASE("survivors can pass a barrier and finalize during the grace") {
  test::Bench job(2, {.timeout = 1s, .grace = 1h});
  job.init_all();
  job.advance(1s);
  job.advance(2s);
  job.send(0, "cmd=barrier_in\n");
  CHECK_THAT(job.send(1, "cmd=barrier_in\n"), Contains("barrier_out"));
  CHECK_THAT(job.send(1, "cmd=finalize\n"), Contains("finalize_ack"));
}

TEST_CASE("after a success, background jobs have until --exit-timeout") {
  test::Bench job(1, {.exit_timeout = 5s});
  job.has_background_job = true;
  job.exit(0);
  job.advance(4s);
  CHECK(job.status == test::Bench::undecided);
  job.advance(5s);
  CHECK(job.status == 0);
}

TEST_CASE("a rank that has just left PMI gets its moment before the SIGTERM") {
  test::Bench job(2, {.grace = 5s});
  job.init_all();
  job.send(0, "cmd=barrier_in\n");
  job.engine.hang_up(1);
  job.act();
  CHECK(job.terminated == std::vector{0});
  job.advance(250ms);
  CHECK(job.terminated == std::vector{0, 1});
}

TEST_CASE("a rank that has aborted takes no grace") {
  test::Bench job(2, {.grace = 1h});
  job.init_all();
  job.send(0, "cmd=abort exitcode=7\n");
  job.exit(1);
  CHECK(job.status == 7);
}

TEST_CASE("a forwarded SIGTERM is that of the grace") {
  test::Bench job(1, {.kill_after = 1s, .grace = 5s});
  job.engine.signalled(SIGTERM, SignalRoute::front);
  job.advance(0s);
  job.advance(4s);
  CHECK(job.is_running(0));
  job.advance(5s);
  CHECK(job.terminated.empty());
  CHECK_THAT(job.text, Contains("had 5 s to exit (--grace)"));
}

TEST_CASE("only a second Ctrl-C cuts the grace short") {
  test::Bench job(2, {.grace = 1h});
  job.exit(0, {3});
  for (const int signal : {SIGTERM, SIGTERM, SIGINT}) job.signal(signal);
  job.advance(1s);
  CHECK(job.is_running(1));
  CHECK_THAT(job.notices, Contains("waits for --grace"));
  job.signal(SIGINT);
  CHECK(job.status == 3);
}

TEST_CASE("output that cannot be written leaves the ranks their grace") {
  test::Bench job(1, {.grace = 1h});
  job.engine.report(engine::Fact::output_lost, {CauseKind::launcher_failed, 1, "no space"});
  job.act();
  CHECK(job.terminated == std::vector{0});
  CHECK(job.is_running(0));
}

TEST_CASE("the loss of the launcher cuts the grace short") {
  test::Bench job(2, {.grace = 1h});
  job.exit(0, {3});
  job.engine.report(engine::Fact::launcher_failed,
                    {CauseKind::launcher_failed, 1, "the launcher was killed"});
  job.act();
  CHECK(job.status == 3);
}

TEST_CASE("a core dump takes the blame, unless it may follow from another's crash") {
  const auto [dumps_of, blamed] = GENERATE(std::pair(SIGSEGV, 0), std::pair(SIGABRT, 1));
  test::Bench job(2);
  job.dumping = {0};
  job.exit(1, {0, SIGKILL});
  job.exit(0, {0, dumps_of});
  CHECK_THAT(job.text, Catch::StartsWith(concat("rank ", blamed)));
}

TEST_CASE("the signal of a core dump stands in for a status that the wrapper hides") {
  const auto [signal, status] = GENERATE(std::pair(SIGSEGV, 139), std::pair(0, 1));
  const Exit of_wrapper = GENERATE(Exit{}, Exit{0, SIGKILL});
  test::Bench job(2);
  job.dumping = {0};
  job.core_signal = signal;
  job.exit(1, {3, 0});
  job.exit(0, of_wrapper);
  CHECK_THAT(job.text, Catch::StartsWith("rank 0") && Contains("dumped core"));
  CHECK(job.status == status);
}

TEST_CASE("a barrier times out by the wait of its living ranks") {
  test::Bench job(3, {.keep_going = true, .barrier_timeout = 10s, .notice_after = 5s});
  job.init_all();
  job.send(0, "cmd=barrier_in\n");
  job.exit(0, {0, SIGKILL});
  job.advance(10s);
  job.advance(15s);
  job.send(1, "cmd=barrier_in\n");
  CHECK_THAT(job.notices, !Contains("has been open"));
  job.advance(20s);
  job.advance(24s);
  CHECK(job.status == test::Bench::undecided);
  job.advance(25s);
  CHECK(job.status == timeout_status);
}

TEST_CASE("an abort after a forwarded signal keeps its message") {
  test::Bench job(2);
  job.init_all();
  job.engine.signalled(SIGTERM, SignalRoute::front);
  job.act();
  job.exit(0, {0, SIGTERM});
  job.send(1, "cmd=abort exitcode=4 error_msg=checkpoint-failed\n");
  job.exit(1, {4});
  CHECK(job.status == 4);
  CHECK_THAT(job.text, Contains("rank 1 on node aborted with code 4: checkpoint-failed"));
}
