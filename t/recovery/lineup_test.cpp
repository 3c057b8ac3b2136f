#include "server/recovery/lineup.hpp"

#include <string>
#include <vector>

#include "t/support/catch.hpp"

namespace upmi::recovery {
namespace {

using Words = std::vector<std::string>;

// A lineup, and the job that it was made from. Host N + 1 has `ranks[N]` ranks.
struct Team {
  Team(const std::vector<Host>& hosts, const std::vector<int>& ranks)
      : job(job_on(hosts, ranks)), lineup(Lineup::with_spares(hosts, job)) {}

  static Job job_on(const std::vector<Host>& hosts, const std::vector<int>& ranks) {
    Job job{.slots = {0}};
    for (const Host& host : hosts) job.slots.push_back(host.slots > 0 ? host.slots : 1);
    for (int index = 0; index < std::ssize(ranks); ++index) {
      if (ranks[index] > 0) job.placement.append(index + 1, ranks[index]);
    }
    return job;
  }

  // The host of each rank.
  Words homes() const {
    const Placement placement = lineup.renumber(job).placement;
    Words names;
    names.reserve(placement.size);
    for (int rank = 0; rank < placement.size; ++rank) {
      names.push_back(lineup.hosts().at(placement.host_of(rank) - 1).name);
    }
    return names;
  }

  Substitutions lose(int host) {
    lineup.drop({host, "was lost"});
    return lineup.settle();
  }

  Words blame(const std::string& label) {
    lineup.blame(label);
    return lineup.settle().notes;
  }

  Job job;
  Lineup lineup;
};

TEST_CASE("a spare takes the ranks of a lost host, and all other ranks stay") {
  Team team({{"a", 2}, {"b", 2}, {"c", 2}, {"x", 2}, {"y", 2}}, {2, 2, 1});

  CHECK(team.lose(2).notes == Words{"x replaces b, which was lost"});
  CHECK(team.homes() == Words{"a", "a", "x", "x", "c"});

  CHECK(team.lose(2).notes == Words{"y replaces x, which was lost"});
  CHECK(team.homes() == Words{"a", "a", "y", "y", "c"});
  CHECK(team.lineup.hosts().size() == 3);
}

TEST_CASE("the hosts after a spare that has left get new numbers") {
  Team team({{"x", 3}, {"a", 1}, {"b", 2}}, {0, 1, 2});

  CHECK(team.lose(1).notes == Words{"going on without the spare host x, which was lost"});

  CHECK(team.homes() == Words{"a", "b", "b"});
  CHECK(team.lineup.renumber(team.job).slots == std::vector{0, 1, 2});
}

TEST_CASE("a spare that is lost at the same time replaces no host") {
  Team team({{"a"}, {"x"}, {"y"}}, {1});
  team.lineup.drop({2, "was lost"});

  CHECK(team.lose(1).notes ==
        Words{"going on without the spare host x, which was lost", "y replaces a, which was lost"});
}

TEST_CASE("a host that drops out twice takes one spare, for its first reason") {
  Team team({{"a"}, {"x"}, {"y"}}, {1});
  team.lineup.drop({1, "cannot be reached"});

  CHECK(team.lose(1).notes == Words{"x replaces a, which cannot be reached"});
  CHECK(team.lineup.hosts().size() == 2);
}

TEST_CASE("a lost host with no spare is a shortage that says how to get spares") {
  Team team({{"a"}, {"me@b"}}, {1, 1});

  const Cause cause = team.lose(2).shortage.value_or(Cause{});

  CHECK(cause.kind == CauseKind::host_lost);
  CHECK(cause.status == 1);
  CHECK(cause.host == "b");
  CHECK_THAT(cause.text, Catch::StartsWith("b was lost, and no spare host is left"));
}

TEST_CASE("a spare needs as many slots as the ranks that it takes") {
  SECTION("a small spare is passed over") {
    Team team({{"a", 4}, {"x", 2}, {"y", 3}}, {3});
    CHECK(team.lose(1).notes == Words{"y replaces a, which was lost"});
  }
  SECTION("the shortage says so") {
    Team team({{"a", 4}, {"x", 2}}, {3});
    CHECK_THAT(team.lose(1).shortage.value_or(Cause{}).text,
               Catch::Contains("no spare host has the 3 slots"));
  }
  SECTION("a spare may be as oversubscribed as the host before it") {
    Team team({{"a", 2}, {"x", 2}}, {4});
    CHECK_FALSE(team.lose(1).shortage);
  }
  SECTION("a spare without slots takes any number") {
    Team team({{"a", 4}, {"x"}}, {4});
    CHECK_FALSE(team.lose(1).shortage);
  }
}

TEST_CASE("a host is replaced once it has had the blame twice in a row") {
  Team team({{"a"}, {"me@b"}, {"x"}}, {1, 1});

  for (const char* label : {"b", "a", "b", "", "", "b"}) CHECK(team.blame(label).empty());

  CHECK(team.blame("b") == Words{"x replaces b, which has failed twice"});
  CHECK(team.homes() == Words{"a", "x"});
}

TEST_CASE("with no spare, a blamed host is tried again") {
  Team team({{"a"}, {"b"}}, {1, 1});
  team.blame("b");
  team.lineup.blame("b");

  const Substitutions done = team.lineup.settle();

  CHECK(done.notes.empty());
  CHECK_FALSE(done.shortage);
  CHECK(team.homes() == Words{"a", "b"});
}

TEST_CASE("a lost host gets the last spare before a blamed host does") {
  Team team({{"a"}, {"b"}, {"x"}}, {1, 1});
  team.blame("a");
  team.lineup.blame("a");

  CHECK(team.lose(2).notes == Words{"x replaces b, which was lost"});
  CHECK(team.homes() == Words{"a", "x"});
}

TEST_CASE("a blamed host comes back only for a lost host that has no spare") {
  Team team({{"a"}, {"b"}, {"x"}, {"y"}}, {1, 1});
  team.blame("a");
  team.blame("a");
  CHECK(team.lose(2).notes == Words{"y replaces b, which was lost"});

  team.blame("x");
  CHECK(team.blame("x").empty());

  CHECK(team.lose(2).notes == Words{"a replaces y, which was lost"});
  CHECK(team.homes() == Words{"x", "a"});
}

TEST_CASE("in a fixed lineup every dropout is a shortage") {
  Lineup lineup = Lineup::fixed({.machine_names = {"a", "b"}});
  lineup.drop({0, "failed the health check", CauseKind::not_started});

  const Cause cause = lineup.settle().shortage.value_or(Cause{});

  CHECK(cause.kind == CauseKind::not_started);
  CHECK(cause.text == "a failed the health check");
}

}  // namespace
}  // namespace upmi::recovery
