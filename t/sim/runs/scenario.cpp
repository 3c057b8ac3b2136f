#include "t/sim/runs/scenario.hpp"

#include <algorithm>
#include <chrono>
#include <csignal>

#include "libupmi/base/text.hpp"

namespace upmi::sim {

using namespace std::chrono_literals;

RestartScenario::RestartScenario(Random& random)
    : needed_hosts(random.between(1, 5)),
      slots(random.between(1, 2)),
      latency(random.among<Duration>({100us, 5ms})),
      ranks_ignore_sigterm(random.one_in(2)) {
  choose_options(random);
  choose_hosts(random);
  for (int count = 0; count <= job.spec.recovery.max_restarts; ++count) {
    attempts.push_back(choose_attempt(random));
  }
  for (int count = random.among({0, 1, 1, 2, 3}); count > 0; --count) add_strikes(random);
}

void RestartScenario::choose_options(Random& random) {
  Recovery& recovery = job.spec.recovery;
  recovery.max_restarts = random.among({0, 1, 2, 3, 3, 5});
  recovery.restart_interval = random.among<Duration>({0s, 1s, 4s});
  if (random.one_in(4)) recovery.final_statuses = {1, 4};
  if (random.one_in(3)) recovery.health_check = "check";
  recovery.health_timeout = 3s;

  Rules& rules = job.spec.rules;
  rules.grace = random.among<Duration>({0s, 0s, 1s, 8s});
  rules.kill_after = 2s;
  if (random.one_in(6)) rules.timeout = 1ms + random.up_to(random.among<Duration>({1s, 40s}));
  if (random.one_in(5)) rules.barrier_timeout = 3s;

  options.fanout = random.among({1, 2, 2, 3, 16});
  options.host_timeout = random.among<Duration>({5s, 10s, 30s});
  options.connect_timeout = 5s;
  options.may_regroup = recovery.uses_spares();
}

void RestartScenario::choose_hosts(Random& random) {
  const int spares = random.between(0, 3);
  job.slots = {0};
  for (int index = 0; index < needed_hosts + spares; ++index) {
    const bool is_spare = index >= needed_hosts;
    HostPlan plan{{concat("host", index + 1), is_spare && random.one_in(6) ? 1 : slots}};
    plan.fails_ranks = random.one_in(20);
    if (!job.spec.recovery.health_check.empty() && random.one_in(6)) {
      plan.unhealthy_from = random.below(3);
      plan.check_hangs = random.one_in(3);
    }
    job.slots.push_back(plan.host.slots);
    hosts.push_back(plan);
    const bool is_last = index + 1 == needed_hosts;
    if (!is_spare) job.placement.append(index + 1, is_last ? random.between(1, slots) : slots);
  }
  job.spec.programs = {{.count = job.placement.size, .argv = {"program"}}};
}

AttemptPlan RestartScenario::choose_attempt(Random& random) const {
  AttemptPlan plan{.work = random.up_to(random.among<Duration>({20ms, 2s}))};
  if (random.one_in(3)) return plan;
  plan.culprit = random.below(job.placement.size);
  if (job.spec.rules.barrier_timeout && job.placement.size > 1 && random.one_in(2)) return plan;
  plan.exit = random.among<Exit>({{3}, {3}, {4}, {.signal = SIGKILL}});
  plan.fails_after = random.up_to(random.among<Duration>({20ms, 20ms, 5s}));
  // Ranks that are at work use up all the time that they are given.
  if (random.one_in(2)) plan.work = 1h;
  return plan;
}

void RestartScenario::add_strikes(Random& random) {
  using enum Blow;
  const Blow blow = random.among({kill, kill, crash, cut_off, cut_off_subtree, cut_off_subtree,
                                  cut_off_rack, hold_up, hold_up, hold_up, stop, stop, signal});
  const int last_host = static_cast<int>(hosts.size()) - 1;
  // The first hosts are the inner ones.
  const bool wants_inner = random.one_in(2) || blow == cut_off_subtree;
  const int host = random.between(0, wants_inner ? std::min(1, last_host) : last_host);
  const Strike strike{blow, host, random.among({0, 0, 0, 1, 1, 2, 2, 3, 4, 5}),
                      random.up_to(random.among<Duration>({0s, 0s, 10ms, 50ms, 2s})),
                      random.up_to(options.host_timeout * random.between(1, 3))};
  strikes.push_back(strike);
  // A failure of the network is a common reason for a file system to hang.
  if ((blow == hold_up || blow == stop) && random.one_in(3)) {
    strikes.push_back({random.among({cut_off, cut_off_rack}), host, strike.step,
                       strike.delay + random.up_to(random.among<Duration>({20ms, 2s}))});
  }
}

std::string RestartScenario::describe() const {
  const JobSpec& spec = job.spec;
  std::string text = concat(
      job.placement.size, " ranks on ", needed_hosts, " of ", hosts.size(), " hosts: --fanout ",
      options.fanout, " --max-restarts ", spec.recovery.max_restarts, " --grace ",
      format_duration(spec.rules.grace), " --host-timeout ", format_duration(options.host_timeout));
  if (spec.rules.timeout) append(text, " --timeout ", format_duration(*spec.rules.timeout));
  if (!spec.recovery.final_statuses.empty()) text += " --no-restart-on 1,4";
  if (!spec.recovery.health_check.empty()) text += " --health-check";
  return text;
}

}  // namespace upmi::sim
