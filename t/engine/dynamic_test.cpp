// Names, slots and namespaces, on one host. t/sim/dynamic has the waits, across hosts.
#include "server/engine/limits.hpp"
#include "server/engine/slots.hpp"
#include "t/engine/bench.hpp"
#include "t/support/catch.hpp"

using namespace upmi;
using namespace std::chrono_literals;
using engine::Outcome;

namespace {

struct PmixJob : test::Bench {
  explicit PmixJob(int size, const Rules& rules = {})
      : Bench(test::job_of(size, rules, PmiOffer::both), size) {
    for (int id = 0; id < size; ++id) engine.pmix().connected(id, 0);
  }

  // Nothing, while the question is held.
  std::optional<engine::Answer> ask(int id, engine::Question question,
                                    std::optional<Duration> timeout = {}) {
    const auto ticket = engine.pmix().ask(id, std::move(question), engine::Patience::of(timeout));
    act();
    const auto answer = std::ranges::find(answers, ticket, &engine::Answer::ticket);
    return answer == answers.end() ? std::nullopt : std::optional(*answer);
  }
};

// The host of each rank.
std::vector<int> spawn(engine::Slots& slots, int count, int parents_host,
                       const std::string& hosts = "") {
  Placement placement;
  REQUIRE_FALSE(slots.take({{.count = count, .hosts = hosts}}, parents_host, placement));
  std::vector<int> by_rank(count);
  for (int rank = 0; rank < count; ++rank) by_rank[rank] = placement.host_of(rank);
  return by_rank;
}

}  // namespace

TEST_CASE("PMIx and PMI share the published names, as far as they are text") {
  PmixJob job(2);
  job.send(1, wire::pmi1::init_request);
  CHECK(job.ask(0, engine::Lookup{{"s"}}).value().outcome == Outcome::not_found);
  job.send(1, "cmd=publish_name service=s port=p\n");
  CHECK(job.ask(0, engine::Lookup{{"s"}}).value().names.at(0).value == "p");
  job.ask(0, engine::Publish{{{"blob", "\n", true}}});
  CHECK_THAT(job.send(1, "cmd=lookup_name service=blob\n"), Catch::Contains("rc=1"));
}

TEST_CASE("a name that lasts until its first read is not used up by a rank that has left") {
  PmixJob job(3);
  CHECK_FALSE(job.ask(1, engine::Lookup{{"s"}, 1}));
  job.engine.pmix().finalized(1);
  job.ask(0, engine::Publish{{{"s", "p"}}, engine::Persistence::first_read});
  CHECK(job.ask(2, engine::Lookup{{"s"}}).value().outcome == Outcome::done);
  CHECK(job.ask(2, engine::Lookup{{"s"}}).value().outcome == Outcome::not_found);
}

TEST_CASE("a lookup with a short timeout runs into it, and one with a long timeout ends the job") {
  PmixJob job(1);
  const bool is_short = GENERATE(true, false);
  CHECK_FALSE(job.ask(0, engine::Lookup{{"s"}, 1}, is_short ? 5s : 600s));
  for (Duration now = 0s; now <= 5s; now += 100ms) job.advance(now);
  if (is_short) {
    CHECK(job.answers.at(0).outcome == Outcome::timed_out);
    CHECK(job.status == PmixJob::undecided);
  } else {
    CHECK_THAT(job.text, Catch::Contains("rank 0 on node waits in a lookup of \"s\""));
  }
}

TEST_CASE("the numbers of finished namespaces' processes are used again") {
  PmixJob job(1);
  for (int round = 0; round < 100; ++round) {
    job.ask(0, engine::Spawn{{{2, {"child"}}}});
    const engine::ProcessId first = job.engine.roster().namespaces.at(round + 1).first;
    for (const int id : {first, first + 1}) job.start(id);
    job.engine.launched(round + 1);
    for (const int id : {first, first + 1}) job.exit(id);
  }
  CHECK(job.engine.roster().processes.size() <= 1 + 2 * (engine::limits::finished_namespaces + 1));
  CHECK(job.status == PmixJob::undecided);
}

TEST_CASE("spawned ranks fill the free slots, and then crowd all hosts alike") {
  engine::Slots slots({.placement = {1, {{2, 1, 1}}},
                       .host_labels = {"root", "a", "b.example.org", "c"},
                       .machine_names = {"a", "a", "b", "gamma"},
                       .slots = {0, 1, 2, 2}});
  SECTION("the parent's host comes first") {
    CHECK(spawn(slots, 4, 2) == std::vector{2, 3, 3, 1});
    CHECK(spawn(slots, 5, 2) == std::vector{2, 2, 3, 3, 1});
  }
  SECTION("a host has any of its names, and may have a count") {
    CHECK(spawn(slots, 3, 2, "a") == std::vector{1, 1, 1});
    CHECK(spawn(slots, 4, 2, "gamma:3, b:1") == std::vector{3, 3, 3, 2});
    CHECK(spawn(slots, 1, 2, "localhost") == std::vector{2});
  }
  SECTION("slots come back") {
    Placement first;
    slots.take({{.count = 3}}, 2, first);
    for (const int host : first.hosts()) slots.give_back(host, first.count_on(host));
    CHECK(spawn(slots, 3, 2) == std::vector{2, 3, 3});
  }
  SECTION("a stranger is refused") {
    Placement none;
    CHECK_THAT(slots.take({{.count = 1, .hosts = "root"}}, 2, none).value(),
               Catch::Contains("not one of the job's hosts"));
    CHECK(slots.take({{.count = 1, .hosts = "a:x"}}, 2, none));
  }
}
