// The table of verdicts, row by row, on one host. t/sim has the same rules across hosts.
#include "libupmi/wire/pmi2.hpp"
#include "t/engine/bench.hpp"
#include "t/support/catch.hpp"

using namespace upmi;
using namespace std::chrono_literals;
using Catch::Contains;
using test::Bench;
using wire::pmi2::Frame;

namespace {

constexpr std::string_view barrier = "cmd=barrier_in\n";
constexpr std::string_view finalize = "cmd=finalize\n";
constexpr std::string_view init = wire::pmi1::init_request;
constexpr std::string_view spawn_two =
    "mcmd=spawn\nnprocs=2\nexecname=./child\ntotspawns=1\nspawnssofar=1\nargcnt=1\narg1=a b\n"
    "preput_num=1\npreput_key_0=PARENT_ROOT_PORT_NAME\npreput_val_0=port\nendcmd\n";

std::string await_attribute() {
  return Frame("info-getnodeattr").add("key", "a").add("wait", "TRUE").bytes();
}

}  // namespace

TEST_CASE("an abort kills every rank, and names those that were waiting") {
  Bench job(4);
  job.init_all();
  for (const int rank : {0, 1, 3}) job.send(rank, barrier);
  job.send(2, "cmd=abort exitcode=7 message=no \x1b address\nnot PMI\n");
  CHECK(job.status == 7);
  CHECK(job.text ==
        "rank 2 on node aborted with code 7: no \\x1b address\n"
        "killed ranks 0-1,3, which were waiting in barrier 1\n");
}

TEST_CASE("an abort's status is its code modulo 256, and 0 only for 0") {
  const auto [fields, status] = GENERATE(table<std::string, int>(
      {{" exitcode=0", 0}, {" exitcode=256", 1}, {" exitcode=-3", 253}, {"", 1}}));
  Bench job(2);
  job.send(0, "cmd=abort" + fields + "\n");
  CHECK(job.status == status);
}

TEST_CASE("an exit before finalize ends the job") {
  const auto [how, status, words] = GENERATE(table<Exit, int, std::string>({
      {{3, 0}, 3, "exited with status 3"},
      {{0, SIGSEGV}, 139, "SIGSEGV"},
      {{0, 0}, 1, "--keep-going"},
  }));
  Bench job(2);
  job.init_all();
  job.exit(1, how);
  CHECK(job.status == status);
  CHECK_THAT(job.text, Contains("rank 1 on node") && Contains(words));
}

TEST_CASE("a lone rank need not finalize, and no rank need use PMI") {
  Bench lone(1);
  lone.init_all();
  lone.exit(0);
  CHECK(lone.status == 0);

  Bench plain(2);
  plain.exit(0);
  CHECK(plain.is_running(1));
  plain.exit(1);
  CHECK(plain.status == 0);
}

TEST_CASE("a wait for a rank that has left ends the job, in either order") {
  const bool waits_first = GENERATE(true, false);
  const std::string way = GENERATE("exited", "finalized", "closed");
  Bench job(2, {.keep_going = true});
  job.init_all();
  if (waits_first) job.send(0, barrier);
  if (way == "exited") job.exit(1);
  if (way == "finalized") job.send(1, finalize);
  if (way == "closed") job.engine.hang_up(1);
  if (!waits_first) job.send(0, barrier);
  job.act();
  CHECK_FALSE(job.is_running(0));

  job.advance(250ms);
  CHECK(job.status == 1);
  CHECK_THAT(job.text, Contains("rank 1 on node " + way) && Contains("without entering barrier 1"));
}

TEST_CASE("a rank that closed its socket has 250 ms to give its own status") {
  Bench job(2);
  job.init_all();
  job.engine.hang_up(1);
  job.send(0, barrier);
  job.advance(249ms);
  REQUIRE(job.is_running(1));
  job.exit(1, {.code = 9});
  CHECK(job.status == 9);
}

TEST_CASE("a rank that was already gone outranks one that reacted to it") {
  Bench job(3);
  job.init_all();
  job.engine.hang_up(1);
  SECTION("by aborting") { job.send(0, "cmd=abort exitcode=99\n"); }
  SECTION("by exiting") { job.exit(0, {.code = 98}); }
  job.exit(1, {.code = 5});
  CHECK(job.status == 5);
}

TEST_CASE("a failure after finalize lets the others finish") {
  Bench job(2);
  job.init_all();
  job.send(0, finalize);
  job.exit(0, {.code = 4});
  REQUIRE(job.is_running(1));
  job.send(1, finalize);
  job.exit(1);
  CHECK(job.status == 4);
}

TEST_CASE("with --keep-going a failure ends the job only when a rank waits for it") {
  Bench job(2, {.keep_going = true});
  job.init_all();
  job.exit(1, {.code = 3});
  REQUIRE(job.is_running(0));
  job.send(0, barrier);
  CHECK(job.status == 3);
}

TEST_CASE("a bad request ends the job, and is quoted") {
  const auto [request, words] = GENERATE(table<std::string, std::string>({
      {"hello\n", "not a PMI request: \"hello\""},
      {"cmd=frobnicate\n", "cmd=frobnicate"},
      {"cmd=put key=k\n", "incomplete"},
      {"cmd=put key=k value=" + std::string(5000, 'v') + "\n", "4096 for a value"},
      {"cmd=" + std::string(9000, 'x'), "too long"},
      {"cmd=barrier_in\ncmd=get_maxes\n", "while in barrier 1"},
      {"cmd=finalize\ncmd=get_maxes\n", "after finalize"},
      {"cmd=upmi_barrier bytes=3\nabc", "malformed"},
  }));
  Bench job(2);
  job.init_all();
  job.send(0, request);
  CHECK(job.status == 1);
  CHECK_THAT(job.text, Contains(words));
}

TEST_CASE("a second program on the sockets has its own keys and barriers") {
  Bench job(2);
  job.init_all();
  job.send(0, "cmd=put key=k value=old\n");
  for (const int rank : {0, 1}) job.send(rank, barrier);
  for (const int rank : {0, 1}) job.send(rank, finalize);
  CHECK_THAT(job.send(0, init), Contains("kvsname=job-g1"));
  CHECK_THAT(job.send(0, "cmd=get key=k\n"), Contains("rc=-1"));
  CHECK(job.send(0, barrier).empty());
  job.send(1, init);
  CHECK(job.send(1, barrier) == "cmd=barrier_out rc=0\n");
}

TEST_CASE("a wait for a node attribute ends the job when nobody is left to put it") {
  Bench job(3);
  job.init_all(2);
  job.send(0, await_attribute());
  job.send(1, Frame("kvs-fence").bytes());
  REQUIRE(job.status == Bench::undecided);
  job.send(2, await_attribute());
  CHECK(job.status == 1);
}

TEST_CASE("a rank of a later generation is no hope for a node attribute") {
  Bench job(3);
  job.init_all(2);
  for (const int rank : {1, 2})
    job.send(rank, Frame("finalize").bytes() + "cmd=init pmi_version=2\n");
  job.send(1, await_attribute());
  job.send(0, await_attribute());
  CHECK_THAT(job.text, Contains("rank 0 on node waits for the node attribute"));
}

TEST_CASE("a slow barrier is announced at doubling intervals, and ends nothing") {
  Bench job(3);
  job.init_all();
  job.send(0, barrier);
  job.advance(10s);
  CHECK_THAT(job.notices, Contains("waiting for ranks 1-2") && Contains("pid 101, sleeping"));
  CHECK(job.engine.deadline() == 20s);
  CHECK(job.is_running(0));
}

TEST_CASE("a timeout names the absent ranks, and does not count a suspension") {
  Bench job(3, {.barrier_timeout = 2s});
  job.init_all();
  job.send(1, barrier);
  job.engine.signalled(SIGTSTP, SignalRoute::front);
  job.act();
  job.advance(60s);
  job.engine.signalled(SIGCONT, SignalRoute::front);
  job.act();
  job.advance(61s);
  REQUIRE(job.status == Bench::undecided);
  job.advance(62s);
  CHECK(job.status == 124);
  CHECK_THAT(job.text, Contains("ranks 0,2 had not arrived at barrier 1"));
}

TEST_CASE("a job that is interrupted while it starts ends with its last rank") {
  Bench job(test::job_of(4), 1);
  job.engine.signalled(SIGTERM, SignalRoute::front);
  job.act();
  job.exit(0, {.signal = SIGTERM});
  CHECK(job.status == 143);
}

TEST_CASE("a spawned group has its own barriers, and its abort ends the whole job") {
  Bench job(1);
  job.init_all();
  job.send(0, spawn_two);
  REQUIRE(job.spawns.size() == 1);
  CHECK(job.spawns[0].programs.at(0).argv == std::vector<std::string>{"./child", "a b"});
  for (const int id : {1, 2}) {
    job.start(id);
    job.send(id, init);
  }
  job.engine.launched(job.spawns.at(0).id, "");
  CHECK(job.replies(0) == "cmd=spawn_result rc=0\n");
  CHECK_THAT(job.send(1, "cmd=get key=PARENT_ROOT_PORT_NAME\n"), Contains("value=port"));
  job.send(1, barrier);
  CHECK(job.send(2, barrier) == "cmd=barrier_out rc=0\n");
  job.send(2, "cmd=abort exitcode=6\n");
  CHECK(job.status == 6);
  CHECK_THAT(job.text, Contains("rank 1 of spawned group"));
}

TEST_CASE("a failed spawn is an error to its caller, and its processes do not count") {
  Bench job(1);
  job.init_all();
  job.send(0, spawn_two);
  job.start(1);
  job.send(1, "cmd=init pmi_version=2\n" + await_attribute());
  job.engine.launched(job.spawns.at(0).id, "out of processes");
  CHECK(job.replies(0) == "cmd=spawn_result rc=1\n");
  job.exit(1, {.signal = SIGKILL});
  job.send(0, finalize);
  job.exit(0);
  CHECK(job.status == 0);
}

TEST_CASE("a spawn may fail while the job is ending") {
  Bench job(2);
  job.init_all();
  job.engine.hang_up(1);
  job.send(0, spawn_two);
  job.send(0, "cmd=abort exitcode=3\n");
  job.engine.launched(job.spawns.at(0).id, "too late");
  job.exit(1, {.code = 8});
  CHECK(job.status == 8);
}

TEST_CASE("a broker's failure is passed on silently, and its peers are not awaited for ever") {
  Bench job(2);
  job.init_all();
  job.send(0, concat("cmd=put key=", own_verdict_key, " value=1\n"));
  for (const int rank : {0, 1}) job.send(rank, finalize);
  job.exit(0, {.code = 7});
  REQUIRE(job.is_running(1));
  job.advance(1s);
  CHECK(job.status == 7);
  CHECK(job.text.empty());
}

TEST_CASE("brokers that succeeded hide no later failure") {
  Bench job(2);
  job.init_all();
  job.send(0, concat("cmd=put key=", own_verdict_key, " value=1\n"));
  for (const int rank : {0, 1}) job.send(rank, finalize);
  const int culprit = GENERATE(0, 1);
  job.send(culprit, concat(init, finalize));
  job.exit(1 - culprit);
  job.exit(culprit, {.code = 9});
  CHECK(job.status == 9);
  CHECK_THAT(job.text, Contains(concat("rank ", culprit, " on node exited with status 9")));
}

TEST_CASE("an abort with code 0 hides no earlier failure") {
  Bench job(2);
  job.init_all();
  job.send(1, finalize);
  job.exit(1, {.code = 5});
  job.send(0, "cmd=abort exitcode=0\n");
  CHECK(job.status == 5);
}

TEST_CASE("a spawned rank that its parent awaits has to finalize, even with --keep-going") {
  Bench job(1, {.keep_going = true});
  job.init_all();
  job.send(0, spawn_two);
  for (const int id : {1, 2}) job.start(id);
  job.engine.launched(job.spawns.at(0).id, "");
  job.send(1, init);
  job.exit(1);
  CHECK(job.status == 1);
}

TEST_CASE("a rank may run any number of programs, but only so far ahead of another") {
  Bench job(2);
  const bool other_has_left = GENERATE(true, false);
  if (other_has_left) job.exit(1);
  for (int program = 0; program < 2000; ++program) job.send(0, concat(init, finalize));
  if (other_has_left) {
    CHECK(job.status == Bench::undecided);
  } else {
    CHECK_THAT(job.text, Contains("rank 0 on node is more than 1024 programs ahead"));
  }
}

TEST_CASE("a rank that starts after another has finalized still finds the mapping") {
  Bench job(2);
  job.send(0, concat(init, finalize));
  job.send(1, init);
  CHECK_THAT(job.send(1, "cmd=get key=PMI_process_mapping\n"), Contains("value=(vector"));
}

TEST_CASE("a spawn is held to the limits") {
  Bench job(1);
  job.init_all();
  SECTION("one at a time") {
    job.send(0, concat(spawn_two, spawn_two));
    CHECK(job.spawns.size() <= 1);
    CHECK_THAT(job.text, Contains("before its last was answered"));
  }
  SECTION("its values are no larger than others") {
    std::string request(spawn_two);
    request.insert(request.find("=port") + 1, 5000, 'x');
    CHECK(job.send(0, request) == "cmd=spawn_result rc=1\n");
    CHECK_THAT(job.notices, Contains("4096 for a value"));
  }
}

TEST_CASE("with --keep-going a failure is told at once") {
  Bench job(2, {.keep_going = true});
  job.exit(1, {.code = 3});
  CHECK(job.notices == "rank 1 on node exited with status 3; the others go on (--keep-going)\n");
  CHECK(job.is_running(0));
}

TEST_CASE("ranks get no time to clean up once the launcher has been killed") {
  Bench job(2);
  job.engine.signalled(SIGTERM, SignalRoute::front);
  job.engine.report(engine::Fact::output_lost, {CauseKind::output_closed, 141});
  job.engine.report(engine::Fact::launcher_failed, {CauseKind::launcher_failed, 1, "killed"});
  job.act();
  CHECK_FALSE(job.is_running(0));
}
