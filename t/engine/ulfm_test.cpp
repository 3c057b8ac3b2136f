// Which deaths a job outlives under ULFM, on one host. t/sim/dynamic has the waits, across hosts.
#include <functional>

#include "t/engine/bench.hpp"
#include "t/support/catch.hpp"

using namespace upmi;
using namespace std::chrono_literals;
using Catch::Contains;

namespace {

constexpr Exit killed{0, SIGKILL};

struct UlfmJob : test::Bench {
  explicit UlfmJob(int size, const Rules& rules = {.ulfm = true})
      : Bench(test::job_of(size, rules, PmiOffer::pmix), size) {
    for (int id = 0; id < size; ++id) join(id, 100 + id);
  }

  void join(int id, int speaker) {
    engine.pmix().connected(id, speaker);
    engine.pmix().committed(id);
  }

  // With all ranks of all namespaces.
  void meet(int id, WaitKind kind = WaitKind::barrier, bool collects = false) {
    BarrierId wanted{.kind = kind};
    for (const auto& [number, nspace] : engine.roster().namespaces)
      wanted.members.add(number, RankSet::below(nspace.size()));
    engine.pmix().enter(id, wanted, {}, collects);
    act();
  }

  void finish(int id, const Exit& how = {}) {
    engine.pmix().finalized(id);
    exit(id, how);
  }

  // Rank 0 spawns one rank as Open MPI does, which becomes process `id`.
  void spawn(
      int id, const std::function<void()>& while_launching = [] {}) {
    engine.pmix().ask(0, engine::Spawn{.programs = {{1, {"child"}}}, .awaited = true});
    act();
    while_launching();
    start(id);
    engine.launched(1);
    join(id, 100 + id);
    act();
  }

  auto count_notices() const { return std::ranges::count(notices, '\n'); }
};

}  // namespace

TEST_CASE("under ULFM only a status that a rank has chosen becomes the job's") {
  const auto [how, status] = GENERATE(table<Exit, int>(
      {{killed, 0}, {{0, SIGSEGV}, 0}, {{0, SIGTERM}, 0}, {{0}, 0}, {{3}, 3}, {{137}, 137}}));
  UlfmJob job(2);
  job.exit(0, how);
  CHECK(job.casualties == std::vector{RankId{0, 0}});
  job.meet(1);
  CHECK(job.fences.size() == 1);
  job.finish(1);
  CHECK(job.status == status);
  CHECK(job.count_notices() == 1);
}

TEST_CASE("under ULFM a job fails if no rank survives") {
  const int signal = GENERATE(SIGSEGV, SIGTERM, SIGUSR1);
  UlfmJob job(2);
  job.exit(1, {0, signal});
  job.exit(0, killed);
  CHECK(job.status == 128 + signal);
  CHECK_THAT(job.text, Catch::StartsWith("rank 1") && Contains("no rank has survived"));
}

TEST_CASE("a spawned rank that has finished before the first death is no survivor") {
  UlfmJob job(1);
  job.spawn(1);
  for (const int id : {0, 1}) job.meet(id, WaitKind::connect);
  job.finish(1);
  job.exit(0, killed);
  CHECK(job.status == 137);
}

TEST_CASE("a survivor need not finalize") {
  UlfmJob job(2);
  job.exit(1, killed);
  job.exit(0, {});
  CHECK(job.status == 0);
}

TEST_CASE("a death that the job has outlived takes no blame for a later abort") {
  const auto [code, status] = GENERATE(table<int, int>({{7, 7}, {0, 3}}));
  UlfmJob job(2);
  job.exit(1, {3});
  job.engine.pmix().aborted(0, code, "");
  job.act();
  CHECK(job.status == status);
}

TEST_CASE("a fence that is open completes when its last missing member dies") {
  UlfmJob job(3);
  job.meet(0);
  job.meet(1);
  job.exit(1, killed);
  CHECK(job.fences.empty());
  job.exit(2, killed);
  CHECK(job.fences.size() == 1);
}

TEST_CASE("every death gets its notice, however many there are, and starts no --exit-timeout") {
  UlfmJob job(40, {.ulfm = true, .exit_timeout = 1s});
  for (int id = 1; id < 40; ++id) job.exit(id, id % 2 == 0 ? killed : Exit{3});
  job.advance(1h);
  CHECK(job.count_notices() == 39);
  CHECK(job.is_running(0));
}

TEST_CASE("the survivors are told as soon as the program's connection closes") {
  UlfmJob job(2);
  job.engine.hang_up({1, Protocol::pmix});
  job.meet(0);
  CHECK(job.casualties.size() == 1);
  CHECK(job.fences.size() == 1);

  SECTION("and the notice follows with the exit") {
    job.exit(1, killed);
    CHECK(job.casualties.size() == 1);
  }
  SECTION("and the notice is not lost if a survivor aborts first, which takes the blame") {
    job.engine.pmix().aborted(0, 75, "");
    job.act();
    job.exit(1, killed);
    CHECK(job.status == 75);
  }
  CHECK(job.count_notices() == 1);
  CHECK_THAT(job.notices, Contains("rank 1 on node died of signal 9"));
}

TEST_CASE("a death in MPI_Init ends the job") {
  UlfmJob job(2);
  SECTION("in the fence that collects the ranks' data") {
    job.meet(1, WaitKind::barrier, true);
    job.exit(1, killed);
  }
  SECTION("before that fence") {
    job.exit(1, killed);
    job.meet(0, WaitKind::barrier, true);
  }
  SECTION("while others are in that fence") {
    job.meet(0, WaitKind::barrier, true);
    job.exit(1, killed);
  }
  CHECK(job.status == 137);
  CHECK(job.fences.empty());
  CHECK_THAT(job.text, Catch::StartsWith("rank 1 on node died of signal 9"));
}

TEST_CASE("ULFM does not cover a rank that speaks no PMIx") {
  test::Bench job(2, {.keep_going = true, .ulfm = true});
  job.init_all();
  job.exit(1, killed);
  CHECK(job.status == 137);
}

TEST_CASE("under ULFM a desertion after a warning leaves the others time to save") {
  UlfmJob job(3);
  job.signal(SIGUSR1);
  job.finish(1);
  job.meet(0);
  CHECK(job.is_running(2));
  job.advance(default_kill_after);
  CHECK(job.status == 1);
}

TEST_CASE("under ULFM a rank that finalizes still deserts a fence") {
  UlfmJob job(3);
  job.exit(2, killed);
  job.finish(1);
  job.meet(0);
  CHECK(job.status == 1);
  CHECK_THAT(job.text, Catch::StartsWith("rank 1 on node finalized without entering"));
}

TEST_CASE("a connect or a group with a dead member fails without waiting for the living") {
  const WaitKind kind = GENERATE(WaitKind::connect, WaitKind::construct);
  UlfmJob job(4);
  job.meet(0, kind);
  job.exit(3, killed);
  job.meet(1, kind);
  CHECK(job.fences == std::vector<std::string>(2, "member died"));
  CHECK(job.is_running(0));
}

TEST_CASE("a read that waits for a dead rank's next commit finds nothing") {
  UlfmJob job(2);
  job.engine.pmix().ask(0, engine::Read{.owner = {0, 1}, .commits_seen = 1});
  job.act();
  job.exit(1, killed);
  CHECK(job.answers.at(0).outcome == engine::Outcome::not_found);
  CHECK(job.is_running(0));
}

TEST_CASE("a parent that dies during a spawn costs only the children") {
  UlfmJob job(2);
  SECTION("the spawn's root, before the children have started") {
    job.spawn(2, [&] { job.exit(0, killed); });
  }
  SECTION("the spawn's root, afterwards") {
    job.spawn(2);
    job.exit(0, killed);
  }
  SECTION("another parent") {
    job.spawn(2);
    job.exit(1, killed);
    job.meet(2, WaitKind::connect);
  }
  CHECK(job.disowned == std::vector{1});
  job.exit(2, killed);
  job.finish(job.is_running(0) ? 0 : 1);
  CHECK(job.status == 0);
  CHECK(job.count_notices() == 1);
}

TEST_CASE("a spawned rank is outlived only once its parents are done with the spawn") {
  UlfmJob job(1);
  job.spawn(1);
  const auto connect = [&] {
    for (const int id : {0, 1}) job.meet(id, WaitKind::connect);
  };
  const auto look_up = [&] {
    job.engine.pmix().ask(0, engine::Lookup{{"port:nextcid:recv:0"}, 1});
    job.act();
  };
  SECTION("it dies before the connect") {
    job.exit(1, killed);
    CHECK(job.status == 137);
  }
  SECTION("it dies while its parent waits for its next message") {
    connect();
    look_up();
    job.exit(1, killed);
    CHECK_THAT(job.text, Contains("while other ranks were connecting to it"));
  }
  SECTION("its parent begins that wait after the death") {
    connect();
    job.exit(1, killed);
    look_up();
    CHECK(job.status == 137);
  }
  SECTION("it dies later") {
    connect();
    job.exit(1, killed);
    job.finish(0);
    CHECK(job.status == 0);
  }
}

TEST_CASE("ranks that die of the job's own ending are no casualties") {
  UlfmJob job(3, {.ulfm = true, .timeout = 1s});
  SECTION("a signal") {
    job.signal(SIGTERM);
    for (const int id : {0, 1, 2}) job.exit(id, {0, SIGTERM});
    CHECK(job.status == 143);
  }
  SECTION("a time limit") {
    job.advance(1s);
    job.advance(3s);
    CHECK(job.status == 124);
  }
  CHECK(job.casualties.empty());
  CHECK(job.notices.empty());
}
