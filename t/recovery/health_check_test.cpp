#include "server/recovery/health_check.hpp"

#include <chrono>
#include <csignal>
#include <vector>

#include "t/support/catch.hpp"

namespace upmi::recovery {
namespace {

using namespace std::chrono_literals;

RankRecord exited_check(int rank, int code) { return {.id = {.rank = rank}, .exit = Exit{code}}; }

RankRecord killed_check(int rank, Duration ran_for) {
  return {.id = {.rank = rank},
          .exit = Exit{.signal = SIGKILL},
          .killed = true,
          .spawned_at = 100s,
          .exited_at = 100s + ran_for};
}

std::vector<CheckResult> results(CauseKind kind, const std::vector<RankRecord>& records) {
  return results_of_check({.health_timeout = 10s}, {.cause = {kind}, .ranks = records});
}

TEST_CASE("a host passes the check with status 0, and fails it with any other") {
  const auto found = results(CauseKind::failed, {exited_check(0, 0), exited_check(2, 7)});

  REQUIRE(found.size() == 2);
  CHECK_FALSE(found[0].failure);
  CHECK(found[1].rank == 2);
  CHECK(found[1].failure.value_or("") == "failed the health check (it exited with status 7)");
}

TEST_CASE("a check that is killed at the time limit fails only its own host") {
  const auto found = results(CauseKind::timeout, {exited_check(0, 0), killed_check(1, 10s)});

  REQUIRE(found.size() == 2);
  CHECK_FALSE(found[0].failure);
  CHECK_THAT(found[1].failure.value_or(""), Catch::Contains("within 10 s (--health-timeout)"));
  CHECK_FALSE(found[1].began_late);
}

TEST_CASE("a check that got little or none of its time is marked as late") {
  const auto found = results(CauseKind::timeout, {killed_check(0, 1s), {.id = {.rank = 1}}});

  REQUIRE(found.size() == 2);
  CHECK(found[0].began_late);
  CHECK(found[1].began_late);
}

TEST_CASE("a check that is killed for the loss of another host has no result") {
  const auto found = results(CauseKind::host_lost, {killed_check(0, 1s), exited_check(1, 0)});

  REQUIRE(found.size() == 1);
  CHECK(found[0].rank == 1);
}

TEST_CASE("the check has one rank on each host, and ends at the earlier of its two limits") {
  Job job{.spec = {.programs = {{.count = 8, .argv = {"train"}}},
                   .recovery = {.health_check = "true", .health_timeout = 10s}},
          .elapsed = 100s};

  const Job check = make_health_check(job, {1, 4});
  CHECK(check.placement.size == 2);
  CHECK(check.placement.host_of(1) == 4);
  CHECK(check.spec.rules.timeout.value_or(0s) == 110s);

  job.spec.rules.timeout = 103s;
  CHECK(make_health_check(job, {1}).spec.rules.timeout.value_or(0s) == 103s);
}

}  // namespace
}  // namespace upmi::recovery
