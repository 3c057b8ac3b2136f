// The simulated supervisors.
#include "t/sim/world.hpp"

#include <algorithm>
#include <csignal>

namespace upmi::sim {

using namespace engine;

World::World(std::uint64_t seed, bool traced)
    : Tree(seed, traced),
      scenario_(invent(random_)),
      oracle_(scenario_, now_),
      locals_(scenario_.tree.hosts) {
  const Placement& placement = scenario_.job.placement;
  add_hosts(scenario_.job, scenario_.tree, scenario_.link_delay,
            scenario_.job.spec.rules.timeout.has_value());
  for (int number = 0; number < placement.size; ++number) {
    Host& host = hosts_[placement.host_of(number)];
    ranks_.push_back({number, host.number, static_cast<ProcessId>(local(host).ranks.size()),
                      Client(number, placement.size, oracle_), &scenario_.plans[number].script});
    local(host).ranks.push_back(&ranks_.back());
  }
}

Verdict World::run() {
  trace(describe(scenario_));
  if (const auto& outage = scenario_.outage) after(outage->at, [&] { strike(*outage); });
  if (const auto& held = scenario_.hold_up) {
    after(held->at, [&] {
      oracle_.held_up();
      hold_up(hosts_[held->host], held->time);
    });
  }
  if (const auto& limit = scenario_.job.spec.rules.timeout)
    after(*limit, [&] { oracle_.timed_out(); });
  if (scenario_.interrupt_at) {
    tell(hosts_[0], *scenario_.interrupt_at,
         [&] { hosts_[0].engine->signalled(SIGTERM, SignalRoute::front); });
  }
  for (Host& host : hosts_) start_next(host);
  return play();
}

void World::obey(Host& host, Action action) {
  const Overloaded act{
      [&](const Reply& reply) { answer(*local(host).ranks.at(reply.process), reply); },
      [&](const SignalRanks& order) {
        oracle_.interrupted();
        host.starting = false;
        for (Rank* rank : local(host).ranks) {
          if (!scenario_.plans[rank->number].ignores_signals) die(*rank, {.signal = order.signal});
        }
      },
      [&](const Inspect&) {
        host.starting = false;
        tell(host, a_moment(), [&] { inspect(host); });
      },
      [&](const SampleStacks& order) { sample(host, order); },
      [&](const Terminate& order) { terminate(host, order); },
      [&](const Kill& order) { kill(host, order.spared); },
      [&](const CleanUp&) { tell(host, a_moment(), [&] { host.engine->ending().cleaned_up(); }); },
      [](const auto&) { expect(false, "the engine asks for something that no rank wanted"); },
  };
  std::visit(act, action);
}

void World::start_next(Host& host) {
  tell(host, a_moment(), [&] {
    if (!host.starting || local(host).started == local(host).ranks.size()) return;
    Rank& rank = *local(host).ranks[local(host).started++];
    host.engine->started(rank.id, 1000 + rank.number);
    start(rank);
    start_next(host);
  });
}

void World::read(Host& host, std::size_t count) {
  for (; count > 0 && !local(host).input.empty(); --count, local(host).input.pop_front()) {
    const Input& input = local(host).input.front();
    if (input.bytes.empty()) {
      host.engine->hang_up(input.id);
    } else {
      host.engine->receive(input.id, input.bytes);
    }
  }
}

void World::inspect(Host& host) {
  trace("host ", host.number, " inspects its ranks");
  read(host, local(host).input.size());
  for (std::size_t id = 0; id < local(host).started; ++id) {
    const Rank& rank = *local(host).ranks[id];
    if (!rank.alive && !rank.reaped) host.engine->ending().found_dying(rank.id);
  }
  oracle_.inspected(host.number);
  host.engine->ending().inspected();
}

void World::kill(Host& host, const std::vector<ProcessId>& spared) {
  host.starting = false;
  for (Rank* rank : local(host).ranks) {
    if (!rank->alive || std::count(spared.begin(), spared.end(), rank->id) > 0) continue;
    trace("host ", host.number, " kills rank ", rank->number);
    oracle_.killing(rank->number);
    die(*rank, {.signal = SIGKILL});
  }
}

void World::terminate(Host& host, const Terminate& order) {
  host.starting = false;
  for (const ProcessId id : order.aborted) {
    Rank& rank = *local(host).ranks.at(id);
    if (rank.alive) oracle_.killing(rank.number);
    die(rank, {.signal = SIGKILL});
  }
  for (const ProcessId id : order.others) {
    Rank& rank = *local(host).ranks.at(id);
    trace("host ", host.number, " terminates rank ", rank.number);
    oracle_.terminating(rank.number);
    const Plan& plan = scenario_.plans[rank.number];
    if (!plan.ignores_signals) divert(rank, plan.on_sigterm, {});
  }
}

void World::sample(Host& host, const SampleStacks& order) {
  tell(host, random_.up_to(longest_sampling), [this, &host, order] {
    StackReport report{order.query.serial};
    for (const SampleStacks::Subject& each : order.subjects) {
      if (order.query.for_verdict) oracle_.sampled(each.rank.rank);
      report.where.add({.activity = Activity::running, .ranks = Members(each.rank)});
    }
    host.engine->stacks().sampled(std::move(report));
  });
}

void World::strike(const Outage& outage) {
  Host& host = hosts_[outage.host];
  if (host.finished) return;
  trace("host ", host.number, outage.silent ? " is cut off" : " loses its broker");
  const Duration time_to_notice = outage.silent ? host_timeout : 0s;
  int ranks = 0;
  scenario_.tree.walk(host.number,
                      [&](int below) { ranks += scenario_.job.placement.count_on(below); });
  oracle_.host_lost(time_to_notice + (outage.silent ? 1s : 0s), ranks > 0);
  cut(host, time_to_notice);
  if (outage.silent) return;
  host.finished = true;
  kill(host, {});
  for (Host& child : hosts_) {
    if (child.number > 0 && scenario_.tree.parent_of(child.number) == host.number) {
      cut(child, 0s);
    }
  }
}

}  // namespace upmi::sim
