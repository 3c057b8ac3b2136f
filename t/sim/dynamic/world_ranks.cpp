// The simulated ranks.
#include <algorithm>
#include <csignal>

#include "t/sim/dynamic/world.hpp"

namespace upmi::sim::dynamic {

using namespace engine;

RankId World::id_of(Who who) const {
  const int family = scenario_.family_of[who];
  return {namespaces_[family], who - scenario_.families[family].first};
}

World::Fate World::fate_of_all(const std::set<Who>& ranks) const {
  Fate fate = Fate::running;
  for (const Who who : ranks) {
    const Fate its = fates_[scenario_.family_of[who]];
    if (its == Fate::never) return its;
    if (its != Fate::running) fate = Fate::unknown;
  }
  return fate;
}

void World::settle(int family, Fate fate) {
  fates_[family] = fate;
  for (int child = family + 1; child < std::ssize(fates_) && fate == Fate::never; ++child) {
    if (scenario_.family_of[scenario_.families[child].parent] == family) settle(child, fate);
  }
  for (const Who who : std::exchange(awaiting_news_, {})) go_on(who);
}

// upmi cannot see this wait, so it must end by itself if the parent is stuck.
void World::await_news(Who who) {
  awaiting_news_.push_back(who);
  after(60s, [this, who, step = ranks_[who].next_step] {
    if (ranks_[who].next_step != step || std::erase(awaiting_news_, who) == 0) return;
    ++ranks_[who].next_step;
    go_on(who);
  });
}

void World::go_on(Who who, Duration delay) {
  tell(*ranks_[who].host, delay + a_moment(), [this, who] {
    if (ranks_[who].alive) take_step(who);
  });
}

void World::take_step(Who who) {
  Rank& rank = ranks_[who];
  const std::vector<Step>& script = scenario_.scripts[who];
  // The others stop waiting for news of a spawn that this rank will never make.
  for (int family = 1; family < std::ssize(fates_); ++family) {
    const auto spawns_it = [&](const Step& each) {
      return each.what == Do::spawn && each.number == family;
    };
    if (scenario_.families[family].parent == who && fates_[family] == Fate::unknown &&
        std::ranges::none_of(script, spawns_it)) {
      settle(family, Fate::never);
    }
  }
  rank.step = script.at(rank.next_step);
  if (rank.retries > 2) rank.step.timeout.reset();
  const Step& step = rank.step;
  const Fate company = fate_of_all(step.others);
  if (company == Fate::unknown) return await_news(who);
  ++rank.next_step;
  if (company == Fate::never) return go_on(who);
  if (step.what == Do::sleep) return go_on(who, step.number * 1ms);
  if (step.what == Do::alarm) {
    tell(*rank.host, step.number * 1ms + a_moment(), [this, who] {
      if (ranks_[who].alive) die(who, {.signal = SIGKILL});
    });
    return go_on(who);
  }
  if (step.what == Do::exit) return die(who, {.code = step.number});
  if (step.what == Do::crash) return die(who, {.signal = step.number});
  trace("rank ", who, " (", describe(id_of(who)), ") takes step ", rank.next_step, " of kind ",
        static_cast<int>(step.what));
  oracle_.began(who, step);
  speak(who, step);
}

void World::speak(Who who, const Step& step) {
  Rank& rank = ranks_[who];
  Engine& engine = *rank.host->engine;
  const auto ask = [&](Question question) {
    rank.ticket = engine.pmix().ask(rank.id, std::move(question));
  };
  switch (step.what) {
    case Do::meet: {
      BarrierId wanted{.kind = step.kind};
      for (const Who member : step.others) wanted.members.add(id_of(member));
      rank.barrier = engine.pmix().enter(rank.id, wanted, step.timeout);
      return;
    }
    case Do::publish:
      return ask(Publish{{{concat(step.number)}}, Persistence::first_read});
    case Do::look_up:
      return ask(Lookup{{concat(step.number)}, 1});
    case Do::read:
      return ask(Read{id_of(*step.others.begin()), 0, random_.one_in(2)});
    case Do::spawn: {
      const Family& family = scenario_.families[step.number];
      fates_[step.number] = Fate::spawning;
      for (int n = 0; n < family.size; ++n) oracle_.set_expected(family.first + n, !family.fails);
      return ask(Spawn{{{.count = family.size,
                         .argv = {concat(step.number)},
                         .hosts = family.host ? name_of_host(*family.host) : ""}}});
    }
    case Do::init:
      engine.pmix().connected(rank.id, 1000 + who);
      break;
    case Do::commit:
      engine.pmix().committed(rank.id);
      break;
    case Do::finalize:
      engine.pmix().finalized(rank.id);
      break;
    default:
      if (engine.process(rank.id).init_at) engine.hang_up({rank.id, Protocol::pmix});
      break;
  }
  go_on(who);
}

void World::die(Who who, const Exit& exit) {
  Rank& rank = ranks_[who];
  rank.alive = false;
  trace("rank ", who, ' ', describe(exit));
  oracle_.died(who, exit);
  tell(*rank.host, a_moment(), [&rank, exit] {
    rank.reaped = true;
    rank.host->engine->exited(rank.id, exit);
  });
}

}  // namespace upmi::sim::dynamic
