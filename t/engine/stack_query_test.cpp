// Stack queries and the hang watch, on engines whose hosts see whatever the test says.
#include <csignal>
#include <deque>
#include <functional>
#include <set>

#include "server/job/codec.hpp"
#include "t/engine/bench.hpp"
#include "t/support/catch.hpp"

namespace upmi::test {
namespace {

using namespace std::chrono_literals;
using namespace engine;
using Catch::Contains;

// Three hosts in a row, with two ranks each. A rank's call is timed as a host would time it.
class Hosts {
 public:
  static constexpr int count = 3;

  explicit Hosts(const Rules& rules, int with_ranks = count) : job_(job_of(2 * with_ranks, rules)) {
    job_.placement.rounds = {{0, with_ranks, 2}};
    job_.host_labels = {"a", "b", "c"};
    for (int host = 0; host < count; ++host) {
      Engine& engine =
          engines_.emplace_back(job_, Site{{count, 1}, host, job_.host_labels[host], &platform_});
      for (int id = 0; id < job_.placement.count_on(host); ++id) {
        engine.started(id, 100 + id);
        engine.receive(id, wire::pmi1::init_request);
      }
    }
  }

  Engine& root() { return engines_.front(); }

  void run_for(Duration time) {
    for (const Time end = now + time; !verdict && now < end;) {
      act();
      Time next = end;
      for (int host = 0; host < count; ++host) {
        if (host != silent) next = std::min(next, engines_[host].deadline().value_or(never));
      }
      if (verdict) return;
      now = std::max(next, now + 1us);
      for (Engine& engine : engines_) engine.advance(now);
    }
    act();
  }

  std::map<int, Time> stuck_since;  // By rank. The others are at work.
  std::string call = "MPI_Recv";
  std::optional<CallTimes::Obstacle> obstacle;
  CallTimes also;       // Added to each answer of the last host.
  int silent = -1;      // This host gets no message.
  int never_done = -1;  // This host's looks do not end.

  Time now{};
  std::set<int> touched;
  std::map<int, Time> killed_at;  // By host.
  std::string notices;
  std::optional<Whereabouts> told;
  std::optional<Verdict> verdict;

 private:
  CallTimes time_call(const SampleStacks::Subject& subject, bool thorough) {
    const int rank = subject.rank.rank;
    touched.insert(rank);
    if (!stuck_since.contains(rank) || stuck_since[rank] > now || obstacle) {
      looks_.erase(rank);
      return {.at_work = subject.rank, .obstacle = obstacle};
    }
    auto& [times, confirmed_at, still_since] = looks_[rank];
    if (++times <= 2) confirmed_at = now;
    if (times <= 2 || !thorough) still_since = now;
    return {.still_for = now - still_since,
            .any_unconfirmed = times <= 2,
            .any_awaits_peer = call != "MPI_Finalize",
            .longest = {{now - confirmed_at, subject.rank, "somewhere", call}}};
  }

  StackReport see(int host, const SampleStacks& order) {
    StackReport report{order.query.serial};
    if (order.query.timing && order.query.timing->checks_hosts) report.calls.obstacle = obstacle;
    if (order.query.timing && host == count - 1) report.calls.add(also);
    for (const SampleStacks::Subject& subject : order.subjects) {
      if (order.query.timing) {
        report.calls.add(time_call(subject, order.query.timing->thorough));
        continue;
      }
      REQUIRE(!killed_at.contains(host));
      const bool stuck = stuck_since.contains(subject.rank.rank);
      report.where.add({.activity = stuck ? Activity::waiting : Activity::running,
                        .call = stuck ? call : "",
                        .frames = {{.function = "step", .module = "/app", .build = 1}},
                        .host = job_.host_labels[host],
                        .ranks = Members(subject.rank)});
    }
    return report;
  }

  void obey(int host, Action& action) {
    Engine& engine = engines_[host];
    std::visit(Overloaded{
                   [&](SampleStacks& order) {
                     if (host != never_done) engine.stacks().sampled(see(host, order));
                   },
                   [&](FindLines& order) {
                     REQUIRE(host <= 1);
                     for (Place& place : order.where.places) {
                       for (StackFrame& frame : place.frames)
                         frame = {"step", "/app", 0, 0, "a.c", 7};
                     }
                     engine.stacks().lines_found(order.serial, order.where);
                   },
                   [&](ToParent& up) { engines_[host - 1].from_child(host, up.message); },
                   [&](ToChildren& down) {
                     if (host + 1 != silent) engines_[host + 1].from_parent(down.message);
                   },
                   [&](Inspect&) { engine.ending().inspected(); },
                   [&](Kill&) {
                     killed_at[host] = now;
                     for (const int id : {0, 1}) engine.exited(id, {0, SIGKILL});
                   },
                   [&](AwaitBackground& order) { engine.ending().idle(order.respite); },
                   [&](CleanUp&) { engine.ending().cleaned_up(); },
                   [&](Notice& notice) { append(notices, notice.text, '\n'); },
                   [&](TellWhere& tell) { told = tell.where; },
                   [&](Conclude& end) { verdict = end.verdict; },
                   [](auto&) {},
               },
               action);
  }

  void act() {
    for (bool busy = true; std::exchange(busy, false);) {
      for (int host = 0; host < count; ++host) {
        for (; auto action = engines_[host].next(); busy = true) obey(host, *action);
      }
    }
  }

  Job job_;
  sim::MemoryPlatform platform_{true};
  std::deque<Engine> engines_;
  std::map<int, std::tuple<int, Time, Time>> looks_;
};

std::map<int, Time> all_from(Time since) {
  std::map<int, Time> ranks;
  for (int rank = 0; rank < 2 * Hosts::count; ++rank) ranks[rank] = since;
  return ranks;
}

std::string text_of(const std::optional<Whereabouts>& where) {
  std::string text;
  for (const std::string& line : describe(where.value_or(Whereabouts{}), false))
    append(text, line, '\n');
  return text;
}

TEST_CASE("by default a deadlock is announced once, within two minutes, and nothing is ended") {
  const Time began = GENERATE(0s, 1s, 9s, 3601s);
  Hosts hosts({});
  hosts.stuck_since = all_from(began);
  hosts.run_for(began + 1min);
  CHECK(hosts.notices.empty());
  hosts.run_for(50s);
  const std::string notice =
      "deadlock: every rank has been in one MPI call for 1 min; the job keeps running, so end "
      "it with Ctrl-C or kill\n"
      "  ranks 0-5: MPI_Recv, called from step (a.c:7)\n";
  CHECK(hosts.notices == notice);
  hosts.touched.clear();
  hosts.run_for(1h);
  CHECK((hosts.notices == notice && hosts.touched.empty() && !hosts.verdict));
}

TEST_CASE("the watch touches two ranks of a healthy job, and none of a quiet one") {
  Hosts hosts({});
  hosts.run_for(1h);
  CHECK(hosts.touched == std::set{0, 5});
  Hosts quiet({.deadlock_notice_after = {}});
  quiet.run_for(1h);
  CHECK((quiet.touched.empty() && !quiet.root().deadline()));
}

TEST_CASE("the one rank that is at work becomes the witness") {
  Hosts hosts({.deadlock_timeout = 10s});
  hosts.stuck_since = all_from(0s);
  hosts.stuck_since[3] = 1h;
  hosts.run_for(1min);
  hosts.touched.clear();
  hosts.run_for(58min);
  CHECK((hosts.touched == std::set{3} && !hosts.verdict));
  hosts.run_for(2min);
  CHECK(hosts.verdict.value_or(Verdict{}).cause.kind == CauseKind::deadlock);
  CHECK((hosts.now >= 1h + 10s && hosts.now < 1h + 20s));
}

TEST_CASE("ranks that are all in MPI_Finalize get a minute") {
  Hosts hosts({.deadlock_timeout = 1s});
  hosts.stuck_since = all_from(0s);
  hosts.call = "MPI_Finalize";
  hosts.run_for(2min);
  CHECK((hosts.verdict && hosts.now >= 1min));
}

TEST_CASE("--wait-timeout needs only one rank, and shows who is elsewhere") {
  Hosts hosts({.wait_timeout = 30s});
  hosts.stuck_since[4] = 0s;
  hosts.run_for(1min);
  const Verdict verdict = hosts.verdict.value_or(Verdict{});
  CHECK((verdict.cause.kind == CauseKind::wait_timeout && verdict.cause.status == 124));
  CHECK(hosts.now >= 30s);
  CHECK(text_of(verdict.where) ==
        "rank 4 on c: MPI_Recv, called from step (a.c:7)\nranks 0-3,5: running in step (a.c:7)\n");
}

TEST_CASE("without proof nothing is ended, and that is said once") {
  Hosts hosts({.deadlock_timeout = 1s});
  hosts.stuck_since = all_from(0s);
  hosts.obstacle = {"no\x1b tracing"};
  hosts.run_for(10min);
  CHECK(!hosts.verdict);
  CHECK(std::ranges::count(hosts.notices, '\n') == 1);
  CHECK_THAT(hosts.notices, Contains("may not end the job") && !Contains("\x1b"));
}

TEST_CASE("an obstacle to a limit that the user has asked for is told at the start") {
  const bool is_asked = GENERATE(true, false);
  Hosts hosts({.wait_timeout = 1h, .asks_wait_timeout = is_asked});
  hosts.obstacle = {"no libdw"};
  hosts.run_for(1s);
  CHECK(hosts.notices.empty() != is_asked);
  hosts.run_for(1min);
  CHECK(std::ranges::count(hosts.notices, '\n') == 1);
}

TEST_CASE("a doubt about PyTorch is told once, and only to a user who has asked for the limit") {
  const bool is_asked = GENERATE(true, false);
  Hosts hosts({.deadlock_timeout = 1s, .asks_deadlock_timeout = is_asked});
  hosts.also.torch_doubt = "NCCL";
  hosts.run_for(1min);
  CHECK(std::ranges::count(hosts.notices, '\n') == (is_asked ? 1 : 0));
}

TEST_CASE("a silent host rules out a deadlock, is named, and holds up no answer") {
  Hosts hosts({.deadlock_timeout = 1s});
  hosts.stuck_since = all_from(0s);
  hosts.silent = 2;
  hosts.run_for(1min);
  CHECK(!hosts.verdict);
  hosts.root().ask_where({});
  hosts.run_for(1100ms);
  CHECK(text_of(hosts.told) ==
        "ranks 4-5 on c: no answer\nranks 0-3: MPI_Recv, called from step (a.c:7)\n");
}

TEST_CASE("a silent host that has no rank rules out nothing") {
  Hosts hosts({}, 2);
  hosts.stuck_since = all_from(0s);
  hosts.silent = 2;
  hosts.run_for(2min);
  CHECK_THAT(hosts.notices, Contains("deadlock") && !Contains("no answer"));
}

TEST_CASE("a host whose sampling does not end delays the kill on the others by a second") {
  Hosts hosts({.timeout = 5s});
  hosts.never_done = 1;
  hosts.run_for(1min);
  CHECK((hosts.killed_at[0] <= 6250ms && hosts.killed_at[2] <= 6250ms && hosts.now < 12s));
  CHECK_THAT(text_of(hosts.verdict.value_or(Verdict{}).where),
             Contains("ranks 2-3 on b: no answer"));
}

TEST_CASE("a suspended job answers, and its time does not count") {
  Hosts hosts({.deadlock_timeout = 10s});
  hosts.stuck_since = all_from(0s);
  hosts.silent = 2;
  hosts.root().signalled(SIGTSTP, SignalRoute::front);
  hosts.root().ask_where({});
  hosts.run_for(1h);
  CHECK((hosts.told && hosts.touched.empty()));
}

TEST_CASE("places are bounded, whatever the ranks do") {
  Whereabouts where;
  for (int rank = 0; rank < 4'000; ++rank) {
    const std::uint64_t address = rank % 2 == 0 ? 1 : rank + 1;
    where.add({.frames = {{.module = "/app", .address = address}}, .ranks = Members({0, rank})});
  }
  where.settle();
  std::int64_t ranks = 0;
  for (const Place& place : where.places) ranks += place.size();
  CHECK((ranks == 4'000 && where.places.size() == Whereabouts::most_places + 1));
  CHECK(encode(where).size() < 20'000);
  const std::vector<std::string> lines = describe_briefly(where);
  CHECK(lines.size() < 15);
  CHECK_THAT(lines[lines.size() - 2], Contains("976 more: running in app+0x1"));
}

}  // namespace
}  // namespace upmi::test
