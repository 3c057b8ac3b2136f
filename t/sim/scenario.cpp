#include "t/sim/scenario.hpp"

#include <algorithm>
#include <csignal>

#include "libupmi/base/text.hpp"

namespace upmi::sim {
namespace {

constexpr int an_hour = 3'600'000;

void place_ranks(Scenario& scenario, Random& random) {
  const int size = random.one_in(10) ? random.between(9, 32) : random.between(1, 8);
  const int hosts = random.one_in(4) ? 1 : random.between(2, random.one_in(4) ? 12 : 5);
  const int first_host = hosts > 1 && random.one_in(3) ? 1 : 0;
  std::vector<int> slots(hosts - first_host);
  if (random.one_in(2)) std::generate(slots.begin(), slots.end(), [&] { return random.below(4); });
  const Layout layout{random.one_in(4) ? random.between(1, 3) : 0,
                      random.among({MapBy::block, MapBy::node})};
  scenario.tree = {hosts, random.between(1, 4)};
  scenario.job.placement = place(size, slots, layout, first_host);
  scenario.job.spec.programs = {{.count = size}};
  scenario.plans.resize(size);
}

// Few keys, so that puts collide and gets hit.
void add_traffic(Script& script, Random& random, int rank) {
  for (int n = random.below(4); n > 0; --n) {
    const std::string key = concat('k', random.below(5));
    const std::string unique = concat(rank, '.', script.size());
    if (random.one_in(12)) {
      script.push_back({Do::publish, 0, "service" + unique, unique});
      script.push_back({Do::lookup, 0, "service" + unique, unique});
    } else if (random.one_in(2)) {
      script.push_back({Do::put, 0, key, unique + std::string(random.among({0, 0, 9, 900}), ';')});
    } else {
      script.push_back({Do::get, 0, key});
    }
  }
  if (random.one_in(60)) script.push_back({Do::sleep, random.among({300, 25'000})});
}

// One program, from init to finalize, on every rank.
void add_generation(Scenario& scenario, Random& random) {
  const bool all_pmi2 = random.one_in(4);
  const bool with_attribute = all_pmi2 && random.one_in(2);
  std::vector<Do> collectives(random.below(4), Do::barrier);
  if (all_pmi2 && !collectives.empty()) collectives[random.below(collectives.size())] = Do::ring;

  const Placement& placement = scenario.job.placement;
  for (int rank = 0; rank < placement.size; ++rank) {
    Script& script = scenario.plans[rank].script;
    const Step init{Do::init, all_pmi2 ? static_cast<int>(Wire::pmi2) : random.below(3)};
    script.insert(script.end(), random.one_in(10) ? 2 : 1, init);
    if (with_attribute) {
      const int leader = placement.ranks_on(placement.host_of(rank)).front();
      script.push_back(
          {rank == leader ? Do::put_attribute : Do::await_attribute, 0, "leader", concat(leader)});
    }
    for (const Do collective : collectives) {
      add_traffic(script, random, rank);
      script.push_back({collective});
    }
    add_traffic(script, random, rank);
    script.insert(script.end(), random.one_in(10) ? 2 : 1, {Do::finalize});
  }
}

Script bad_end(Random& random) {
  const Step fail{Do::exit, random.between(2, 60)};
  const Step abort{Do::abort, random.among({0, 7, 61, 256, -3})};
  return random.among<Script>({
      {fail},
      {{Do::exit, 0}},
      {{Do::crash, random.among({SIGSEGV, SIGKILL, SIGABRT})}},
      {abort},
      {abort, fail},
      {{Do::close}, {Do::sleep, random.below(100)}, fail},
      {{Do::close}, {Do::sleep, an_hour}, {Do::exit, 0}},
  });
}

Script early_end(Random& random) {
  if (!random.one_in(3)) return bad_end(random);
  return random.among<Script>({
      {{Do::babble}},
      {{Do::finalize}, {Do::exit, 0}},
      {{Do::finalize}, {Do::sleep, random.below(100)}, {Do::exit, random.between(2, 60)}},
      {{Do::finalize}, {Do::sleep, an_hour}, {Do::exit, 0}},
  });
}

void add_mishap(Scenario& scenario, Random& random) {
  ++scenario.mishaps;
  Plan& plan = scenario.plans[random.below(scenario.plans.size())];
  Script& script = plan.script;
  const auto point = script.begin() + random.below(script.size());
  const Time when = random.up_to(20 * scenario.rank_delay + 8 * scenario.link_delay);
  const int dice = random.below(20);
  if (dice < 3 && scenario.tree.hosts > 1 && !scenario.outage) {
    scenario.outage = {random.between(1, scenario.tree.hosts - 1), when, random.one_in(3)};
  } else if (dice == 3) {
    scenario.interrupt_at = when;
  } else if (dice < 9) {
    plan.accident = bad_end(random);
    plan.accident_at = when;
  } else if (dice < 12) {
    // It forgets something that others count on.
    const auto forgotten = std::find_if(point, script.end(), [](const Step& step) {
      return step.what == Do::barrier || step.what == Do::put_attribute ||
             step.what == Do::finalize;
    });
    if (forgotten != script.end()) script.erase(forgotten);
  } else {
    script.erase(point, script.end());
    for (Step& step : early_end(random)) script.push_back(std::move(step));
  }
}

Script reaction(Random& random) {
  return random.among<Script>({
      {},
      {{Do::abort, 99}},
      {{Do::abort, 99}, {Do::exit, 99}},
      {{Do::exit, 98}},
      {{Do::crash, SIGPIPE}},
  });
}

// --timeout, --grace, and a host that is held up.
void add_time_limits(Scenario& scenario, Random& random) {
  Rules& rules = scenario.job.spec.rules;
  const auto early = [&] {
    return random.up_to(20 * scenario.rank_delay + 8 * scenario.link_delay);
  };
  rules.deadlock_notice_after.reset();
  if (random.one_in(6)) rules.timeout = random.among<Duration>({early() + 1us, 1s, 30min});
  if (random.one_in(4)) rules.grace = random.among<Duration>({100ms, 5s});
  for (Plan& plan : scenario.plans) {
    plan.on_sigterm = random.among<Script>({
        {{Do::crash, SIGTERM}},
        {{Do::sleep, random.below(6000)}, {Do::exit, random.among({0, 85})}},
    });
  }
  if (random.one_in(6)) {
    scenario.hold_up = {random.below(scenario.tree.hosts), early(),
                        random.among<Duration>({200ms, 3s, 40s})};
  }
}

}  // namespace

Scenario invent(Random& random) {
  Scenario scenario;
  scenario.job.name = "job";
  scenario.job.spec.rules.keep_going = random.one_in(4);
  scenario.link_delay = random.among<Duration>({10us, 200us, 2ms});
  scenario.rank_delay = random.among<Duration>({10us, 200us});
  scenario.has_victims = random.one_in(2);
  place_ranks(scenario, random);
  for (int n = random.among({0, 1, 1, 1, 1, 2, 2, 3}); n > 0; --n) add_generation(scenario, random);
  for (Plan& plan : scenario.plans) {
    if (random.one_in(8)) plan.script.push_back({Do::sleep, an_hour});
    plan.script.push_back({Do::exit, 0});
    if (scenario.has_victims) plan.on_losing_a_peer = reaction(random);
    plan.ignores_signals = random.one_in(6);
  }
  for (int n = random.among({0, 1, 1, 1, 2, 3}); n > 0; --n) add_mishap(scenario, random);
  add_time_limits(scenario, random);
  return scenario;
}

std::string describe(const Scenario& scenario) {
  const Placement& placement = scenario.job.placement;
  const Rules& rules = scenario.job.spec.rules;
  std::string text = concat(placement.size, " ranks on ", scenario.tree.hosts, " hosts, fanout ",
                            scenario.tree.fanout, rules.keep_going ? ", --keep-going" : "",
                            ", --grace ", format_duration(rules.grace),
                            rules.timeout ? ", --timeout " + format_duration(*rules.timeout) : "",
                            "; the host of each rank:");
  for (int rank = 0; rank < placement.size; ++rank) append(text, ' ', placement.host_of(rank));
  return text;
}

}  // namespace upmi::sim
