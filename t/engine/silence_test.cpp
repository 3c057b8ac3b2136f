// When --silence-timeout ends a job.
#include "t/engine/bench.hpp"
#include "t/support/catch.hpp"

using namespace upmi;
using namespace std::chrono_literals;

namespace {

struct SilentJob : test::Bench {
  explicit SilentJob(Duration limit) : Bench(2, {.silence_timeout = limit}) {}

  // Returns when the job ended, or `end` if it has not.
  Duration run_until(Duration end) {
    while (status == undecided && now < end) {
      now = std::min(engine.deadline().value_or(end), end);
      advance(now);
    }
    return now;
  }

  Duration now{};
};

}  // namespace

TEST_CASE("a job that never prints ends at its limit") {
  const Duration limit = GENERATE(as<Duration>{}, 10ms, 2s, 1h);
  SilentJob job(limit);
  CHECK(job.run_until(2h) == limit);
  CHECK(job.status == timeout_status);
}

TEST_CASE("output starts the count again, and the verdict is never early") {
  const auto [limit, lateness] = GENERATE(table<Duration, Duration>({{10s, 1s}, {1h, 10s}}));
  SilentJob job(limit);
  const Duration printed_at = job.run_until(limit - 1ms);
  job.has_printed = true;
  const Duration silence = job.run_until(9h) - printed_at;
  CHECK(silence >= limit);
  CHECK(silence <= limit + lateness);
}

TEST_CASE("a job that a scheduler has suspended for a day is not silent") {
  SilentJob job(1min);
  job.now = 24h;
  job.advance(job.now);
  CHECK(job.run_until(48h) > 24h + 50s);
}

TEST_CASE("silence no longer counts once a signal has told the ranks to save") {
  SilentJob job(1s);
  job.signal(SIGTERM);
  CHECK(job.run_until(1h) >= default_kill_after);
  CHECK(job.status == signal_status_base + SIGTERM);
}
