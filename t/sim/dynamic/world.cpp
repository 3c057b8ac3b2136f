// The simulated supervisors.
#include "t/sim/dynamic/world.hpp"

#include <algorithm>
#include <csignal>

namespace upmi::sim::dynamic {

using namespace engine;

World::World(std::uint64_t seed, bool traced)
    : Tree(seed, traced),
      scenario_(invent(random_)),
      oracle_(scenario_, now_),
      ranks_(scenario_.scripts.size()),
      fates_(scenario_.families.size()),
      namespaces_(scenario_.families.size(), -1) {
  add_hosts(scenario_.job, scenario_.tree, scenario_.link_delay);
  fates_[0] = Fate::running;
  for (Who who = 0; who < scenario_.families[0].size; ++who) oracle_.set_expected(who, true);
}

Verdict World::run() {
  for (Host& host : hosts_) start_namespace(host, 0);
  return play();
}

void World::check_verdict(const Verdict& verdict) {
  std::optional<Who> blamed;
  for (Who who = 0; who < std::ssize(ranks_); ++who) {
    expect(!ranks_[who].alive, "the verdict came while rank ", who, " was running");
    if (verdict.cause.rank == id_of(who)) blamed = who;
  }
  oracle_.check_verdict(verdict, blamed);
}

void World::noticed(std::string_view text) {
  for (Who who = 0; who < std::ssize(ranks_) && text.ends_with("(--with-ft)"); ++who) {
    if (text.starts_with(describe(id_of(who)) + " on ")) oracle_.announced_to_user(who);
  }
}

void World::obey(Host& host, Action action) {
  Engine& engine = *host.engine;
  const Overloaded act{
      [&](const StartNamespace& order) { start_namespace(host, order.nspace); },
      [&](const Disown& order) {
        kill(host, [&](Who who) { return id_of(who).nspace == order.nspace; });
      },
      [&](const Forget& order) {
        for (Who who = 0; who < std::ssize(ranks_); ++who) {
          if (ranks_[who].host != &host || id_of(who).nspace != order.nspace) continue;
          expect(ranks_[who].reaped, "rank ", who, " was forgotten while it ran");
          ranks_[who].host = nullptr;
        }
      },
      [&](const Casualty& casualty) {
        for (Who who = 0; who < std::ssize(ranks_); ++who) {
          if (id_of(who) == casualty.rank) oracle_.announced_to_host(who);
        }
      },
      [](const CheckLibrary&) {},
      // A byte for each member.
      [&](const Collect& order) {
        const std::string data(engine.roster().members_of(order.barrier).size(), '*');
        tell(host, a_moment(), [&, order, data] { engine.pmix().collected(order.barrier, data); });
      },
      [&](const ReleasePmix& order) { release(host, order.release); },
      [&](const AnswerPmix& order) { answer(host, order.answer); },
      [&](const FetchData& order) {
        tell(host, a_moment(),
             [&, order] { engine.pmix().fetched(order.request.answer(Outcome::done)); });
      },
      [&](const Inspect&) {
        host.starting = false;
        for (const Rank& rank : ranks_) {
          if (rank.host == &host && !rank.alive && !rank.reaped)
            engine.ending().found_dying(rank.id);
        }
        engine.ending().inspected();
      },
      [&](const Kill& order) {
        host.starting = false;
        kill(host, [&](Who who) {
          if (std::ranges::count(order.spared, ranks_[who].id) > 0) return false;
          oracle_.killing(who);
          return true;
        });
      },
      [&](const CleanUp&) { tell(host, a_moment(), [&] { engine.ending().cleaned_up(); }); },
      [](const auto&) { expect(false, "the engine asks for something that no rank wanted"); },
  };
  std::visit(act, action);
}

void World::start_namespace(Host& host, int nspace) {
  const Namespace& added = host.engine->roster().namespaces.at(nspace);
  const int number = parse_number<int>(added.plan.programs.at(0).argv.at(0)).value_or(0);
  const Family& family = scenario_.families[number];
  namespaces_[number] = nspace;
  expect(added.size() == family.size, "wrong placement: the size");
  expect(added.local_size == 0 || (scenario_.job.slots[host.number] > 0 &&
                                   family.host.value_or(host.number) == host.number),
         "wrong placement: host ", host.number, " has ranks of family ", number);
  start_next(host, nspace, added.first);
}

void World::start_next(Host& host, int nspace, ProcessId id) {
  tell(host, a_moment(), [this, &host, nspace, id] {
    Engine& engine = *host.engine;
    if (!host.starting) return;
    if (id == engine.roster().namespaces.at(nspace).end()) return engine.launched(nspace);
    const Family& family =
        scenario_.families[std::ranges::find(namespaces_, nspace) - namespaces_.begin()];
    const int rank = engine.process(id).id.rank;
    if (family.fails && rank == family.size - 1) return engine.launched(nspace, "it cannot start");
    const Who who = family.first + rank;
    ranks_[who] = {.host = &host, .id = id, .alive = true};
    engine.started(id, 1000 + who);
    oracle_.started(who);
    // One of a spawn that fails is still loading when it is killed.
    if (!family.fails) go_on(who);
    start_next(host, nspace, id + 1);
  });
}

void World::kill(Host& host, const std::function<bool(Who)>& is_meant) {
  for (Who who = 0; who < std::ssize(ranks_); ++who) {
    if (ranks_[who].host == &host && ranks_[who].alive && is_meant(who))
      die(who, {.signal = SIGKILL});
  }
}

void World::release(Host& host, const Release& release) {
  for (Who who = 0; who < std::ssize(ranks_); ++who) {
    Rank& rank = ranks_[who];
    if (rank.host != &host || rank.barrier != release.barrier) continue;
    rank.barrier.reset();
    trace("rank ", who, release.has_failed() ? " fails to meet" : " is released");
    if (release.outcome == Outcome::member_died) {
      oracle_.meeting_failed(who);
      rank.retries = 0;
    } else if (release.has_failed()) {
      oracle_.timed_out(who);
      --rank.next_step;
      ++rank.retries;
    } else {
      oracle_.wait_ended(who);
      expect(release.data.pmix.size() == rank.step.others.size() || oracle_.has_casualty(rank.step),
             "wrong data: rank ", who, " did not get that of each member once");
      rank.retries = 0;
    }
    go_on(who);
  }
}

void World::answer(Host& host, const Answer& answer) {
  for (Who who = 0; who < std::ssize(ranks_); ++who) {
    Rank& rank = ranks_[who];
    if (rank.host != &host || rank.ticket != answer.ticket || !rank.alive) continue;
    const Step& step = rank.step;
    const bool done = answer.outcome == Outcome::done;
    trace("rank ", who, done ? " is answered" : " is refused");
    if (step.what == Do::spawn) {
      expect(done != scenario_.families[step.number].fails, "wrong data: the outcome of a spawn");
      settle(step.number, done ? Fate::running : Fate::never);
    } else if (step.what != Do::publish) {
      oracle_.wait_ended(who);
    }
    go_on(who);
  }
}

}  // namespace upmi::sim::dynamic
