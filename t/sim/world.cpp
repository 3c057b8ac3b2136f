// The simulated supervisors and the links between them.
#include "t/sim/world.hpp"

#include <algorithm>
#include <csignal>
#include <cstdio>

#include "t/sim/link.hpp"

namespace upmi::sim {

using namespace engine;

World::World(std::uint64_t seed, bool traced)
    : random_(seed), traced_(traced), scenario_(invent(random_)), oracle_(scenario_, now_) {
  const Placement& placement = scenario_.job.placement;
  for (int number = 0; number < scenario_.tree.hosts; ++number) {
    const Site site{scenario_.tree, number, name_of_host(number), &platform_};
    hosts_.push_back({number, std::make_unique<Engine>(scenario_.job, site)});
  }
  for (int number = 0; number < placement.size; ++number) {
    Host& host = hosts_[placement.host_of(number)];
    ranks_.push_back({number, host.number, static_cast<ProcessId>(host.ranks.size()),
                      Client(number, placement.size, oracle_), &scenario_.plans[number].script});
    host.ranks.push_back(&ranks_.back());
  }
}

Verdict World::run() {
  trace(describe(scenario_));
  for (Host& host : hosts_) start_next(host);
  if (const auto& outage = scenario_.outage) after(outage->at, [&] { strike(*outage); });
  if (scenario_.interrupt_at) {
    tell(hosts_[0], *scenario_.interrupt_at, [&] { hosts_[0].engine->signalled(SIGTERM, 0); });
  }
  // A barrier that hangs is announced for ever, at doubling intervals.
  constexpr Time doomsday = 24h;
  while (!events_.empty() && events_.begin()->first < doomsday) {
    const auto event = events_.extract(events_.begin());
    if (event.key() > now_ + 1ms) oracle_.check_progress(event.key());
    now_ = event.key();
    event.mapped()();
  }
  oracle_.check_progress(doomsday);
  expect(verdict_.has_value(), "the job never concluded");
  for (const Host& host : hosts_) expect(host.finished, "host ", host.number, " never finished");
  return *verdict_;
}

void World::print(const std::string& text) const {
  std::printf("%12.6f  %s\n", std::chrono::duration<double>(now_).count(), text.c_str());
}

void World::tell(Host& host, Duration delay, Event event) {
  after(delay, [this, &host, event = std::move(event)] {
    if (host.finished) return;
    host.engine->advance(now_);
    event();
    drain(host);
  });
}

void World::drain(Host& host) {
  while (auto action = host.engine->next()) obey(host, std::move(*action));
  const std::optional<Time> deadline = host.engine->deadline();
  if (host.alarm == deadline) return;
  host.alarm = deadline;
  if (!deadline) return;
  expect(*deadline > now_, "host ", host.number, " asks to be woken in the past");
  tell(host, *deadline - now_, [] {});
}

void World::obey(Host& host, Action action) {
  const Overloaded act{
      [&](const Reply& reply) { answer(*host.ranks.at(reply.process), reply); },
      [&](const SignalRanks& order) {
        oracle_.interrupted();
        host.starting = false;
        for (Rank* rank : host.ranks) {
          if (!scenario_.plans[rank->number].ignores_signals) die(*rank, {.signal = order.signal});
        }
      },
      [&](const Inspect&) {
        host.starting = false;
        tell(host, a_moment(), [&] { inspect(host); });
      },
      [&](const Kill& order) { kill(host, order.spared); },
      [&](const Hurry&) {},
      [&](const CleanUp&) { tell(host, a_moment(), [&] { host.engine->cleaned_up(); }); },
      [&](const Notice& notice) { trace("notice: ", notice.text); },
      [&](const ToParent& up) { send_up(host, up.message); },
      [&](const ToChildren& down) {
        const TreeShape& tree = scenario_.tree;
        for (int child = tree.first_child(host.number); child < tree.first_child(host.number + 1);
             ++child) {
          if (down.only.value_or(child) == child) send_down(hosts_[child], down.message);
        }
      },
      [&](const Conclude& end) {
        for (const std::string& line : describe(end.verdict)) trace("verdict: ", line);
        trace("status ", end.verdict.cause.status);
        expect(!verdict_, "the job concluded twice");
        oracle_.check_verdict(end.verdict);
        verdict_ = end.verdict;
        host.finished = true;
      },
      [](const auto&) { expect(false, "the engine asks for something that no rank wanted"); },
  };
  std::visit(act, action);
}

void World::start_next(Host& host) {
  tell(host, a_moment(), [&] {
    if (!host.starting || host.started == host.ranks.size()) return;
    Rank& rank = *host.ranks[host.started++];
    host.engine->started(rank.id, 1000 + rank.number);
    start(rank);
    start_next(host);
  });
}

void World::read(Host& host, std::size_t count) {
  for (; count > 0 && !host.input.empty(); --count, host.input.pop_front()) {
    const Input& input = host.input.front();
    if (input.bytes.empty()) {
      host.engine->hang_up(input.id);
    } else {
      host.engine->receive(input.id, input.bytes);
    }
  }
}

void World::inspect(Host& host) {
  trace("host ", host.number, " inspects its ranks");
  read(host, host.input.size());
  for (std::size_t id = 0; id < host.started; ++id) {
    const Rank& rank = *host.ranks[id];
    if (!rank.alive && !rank.reaped) host.engine->found_dying(rank.id);
  }
  oracle_.inspected(host.number);
  host.engine->inspected();
}

void World::kill(Host& host, const std::vector<ProcessId>& spared) {
  host.starting = false;
  for (Rank* rank : host.ranks) {
    if (!rank->alive || std::count(spared.begin(), spared.end(), rank->id) > 0) continue;
    trace("host ", host.number, " kills rank ", rank->number);
    oracle_.killing(rank->number);
    die(*rank, {.signal = SIGKILL});
  }
}

Duration World::crossing(Time& busy_until) {
  busy_until = std::max(busy_until, now_ + random_.up_to(scenario_.link_delay));
  return busy_until - now_;
}

void World::send_up(Host& from, const Up& message) {
  Host& parent = hosts_[scenario_.tree.parent_of(from.number)];
  from.finished |= std::holds_alternative<Summary>(message);
  tell(parent, crossing(from.up_busy_until), [this, &from, &parent, parcel = Parcel(message)] {
    if (from.cut_off) return;
    trace("host ", parent.number, " hears ", parcel.name(), " from host ", from.number);
    parent.engine->from_child(from.number, parcel.open());
  });
}

void World::send_down(Host& to, const Down& message) {
  tell(to, crossing(to.down_busy_until), [this, &to, parcel = Parcel(message)] {
    if (to.cut_off) return;
    trace("host ", to.number, " hears ", parcel.name(), " from its parent");
    to.engine->from_parent(parcel.open());
  });
}

void World::strike(const Outage& outage) {
  Host& host = hosts_[outage.host];
  if (host.finished) return;
  trace("host ", host.number, outage.silent ? " is cut off" : " loses its broker");
  const Duration time_to_notice = outage.silent ? host_timeout : 0s;
  oracle_.host_lost(time_to_notice + (outage.silent ? 1s : 0s));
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

// Whatever is on the link is lost, and its two ends find out at different times.
void World::cut(Host& child, Duration time_to_notice) {
  Host& parent = hosts_[scenario_.tree.parent_of(child.number)];
  const Duration spread = time_to_notice / 10 + scenario_.link_delay;
  child.cut_off = true;
  tell(child, time_to_notice + random_.up_to(spread), [&] {
    trace("host ", child.number, " misses its parent");
    child.engine->from_parent(End{true});
  });
  tell(parent, time_to_notice + random_.up_to(spread), [&] {
    trace("host ", parent.number, " misses host ", child.number);
    const std::string name = name_of_host(child.number);
    parent.engine->lose_child(child.number, {CauseKind::host_lost, 1, "lost " + name, name});
  });
}

}  // namespace upmi::sim
