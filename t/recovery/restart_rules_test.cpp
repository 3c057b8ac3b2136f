#include "server/recovery/restart_rules.hpp"

#include <chrono>
#include <csignal>
#include <string>

#include "t/support/catch.hpp"

namespace upmi::recovery {
namespace {

using namespace std::chrono_literals;

// Empty if the job may be restarted.
std::string objection(const Verdict& verdict, int restarts_so_far = 0) {
  const Recovery rules{.max_restarts = 2, .final_statuses = {1, 42}};
  return objection_to_restart(rules, verdict, restarts_so_far).value_or("");
}

TEST_CASE("a failed rank, a lost host and a hang are failures") {
  using enum CauseKind;
  for (const CauseKind kind :
       {aborted, failed, unfinalized, deserted, starved, protocol, failed_after_finalize,
        own_verdict, host_lost, timeout, deadlock, wait_timeout, silence_timeout}) {
    CAPTURE(kind);
    CHECK(is_failure({kind, 1}));
  }
}

TEST_CASE("no other ending is worth another try") {
  using enum CauseKind;
  for (const CauseKind kind : {not_started, interrupted, output_closed, launcher_failed}) {
    CAPTURE(kind);
    CHECK_FALSE(is_failure({kind, 1}));
  }
  CHECK_FALSE(is_failure({}));
  CHECK_FALSE(is_failure({aborted, 0}));
}

TEST_CASE("a job is restarted up to --max-restarts times") {
  const Verdict verdict{{CauseKind::failed, 3}};
  CHECK(objection(verdict, 1).empty());
  CHECK(objection(verdict, 2) == "the job has failed 3 times (--max-restarts 2)");
}

TEST_CASE("a final status ends the job, unless it is upmi's own for a lost host") {
  CHECK(objection({{CauseKind::failed, 42}}) == "status 42 is final (--no-restart-on)");
  CHECK_FALSE(objection({{CauseKind::aborted, 1}}).empty());
  CHECK(objection({{CauseKind::host_lost, 1}}).empty());
}

TEST_CASE("a signal ends the job even if a lost host has the blame") {
  CHECK_THAT(objection({.cause = {CauseKind::host_lost, 1}, .was_interrupted = true}),
             Catch::Contains("a signal"));
}

TEST_CASE("after a warning, only an ending that cannot be an answer is restarted") {
  const auto after_warning = [](CauseKind kind, int status) {
    return objection({.cause = {kind, status}, .was_warned = true});
  };
  CHECK_THAT(after_warning(CauseKind::failed, 3), Catch::Contains("warning"));
  CHECK_THAT(after_warning(CauseKind::failed, 128 + SIGXCPU), Catch::Contains("warning"));
  CHECK(after_warning(CauseKind::failed, 128 + SIGSEGV).empty());
  CHECK(after_warning(CauseKind::failed, 128 + SIGKILL).empty());
  CHECK(after_warning(CauseKind::host_lost, 1).empty());
}

TEST_CASE("a host has the blame for its own loss or the failure of its rank") {
  CHECK(blamed_host({CauseKind::failed, 3, "", "b"}) == "b");
  CHECK(blamed_host({CauseKind::host_lost, 1, "", "b"}) == "b");
  CHECK(blamed_host({CauseKind::starved, 1, "", "b"}).empty());
}

TEST_CASE("attempts that keep failing at once are spaced further apart, up to the interval") {
  Pacer pacer(8s);
  for (const Duration spacing : {0s, 2s, 4s, 8s, 8s}) {
    CHECK(pacer.next_start(100s, 101s) == 100s + spacing);
  }
}

TEST_CASE("an attempt that lasts the whole interval ends the spacing") {
  Pacer pacer(8s);
  pacer.next_start(0s, 1s);
  pacer.next_start(1s, 2s);

  CHECK(pacer.next_start(3s, 11s) == 11s);
  CHECK(pacer.next_start(11s, 12s) == 11s);
}

TEST_CASE("with an interval of zero no attempt waits") {
  Pacer pacer(0s);
  for (int count = 0; count < 3; ++count) CHECK(pacer.next_start(5s, 5s) == 5s);
}

}  // namespace
}  // namespace upmi::recovery
