// Plays a scenario of PMIx ranks. Each host's gate and supervisor are modelled.
#pragma once

#include "t/sim/dynamic/oracle.hpp"

namespace upmi::sim::dynamic {

class World final : Tree {
 public:
  World(std::uint64_t seed, bool traced);

  // Throws a Violation.
  Verdict run();

 private:
  struct Rank {
    Host* host = nullptr;
    engine::ProcessId id = 0;
    std::size_t next_step = 0;
    Step step;  // The one that it took last.
    bool alive = false;
    bool reaped = false;
    std::optional<BarrierId> barrier;
    std::uint64_t ticket = 0;
    int retries = 0;
  };

  // What the ranks know of a family: they learn of it from its parent, by some way of their own.
  enum class Fate : std::uint8_t { unknown, spawning, running, never };

  // world.cpp: the supervisors.
  void obey(Host& host, engine::Action action) override;
  void check_progress(Time next) override { oracle_.check_progress(next); }
  void noticed(std::string_view text) override;
  void check_verdict(const Verdict& verdict) override;
  void start_namespace(Host& host, int nspace);
  void start_next(Host& host, int nspace, engine::ProcessId id);
  void kill(Host& host, const std::function<bool(Who)>& is_meant);
  void release(Host& host, const engine::Release& release);
  void answer(Host& host, const engine::Answer& answer);

  // world_ranks.cpp.
  void go_on(Who who, Duration delay = {});
  void await_news(Who who);
  void take_step(Who who);
  void speak(Who who, const Step& step);
  void die(Who who, const Exit& exit);
  void settle(int family, Fate fate);
  Fate fate_of_all(const std::set<Who>& ranks) const;
  RankId id_of(Who who) const;

  Duration a_moment() { return random_.up_to(200us) + 1us; }

  const Scenario scenario_;
  Oracle oracle_;
  std::vector<Rank> ranks_;
  std::vector<Fate> fates_;      // By family.
  std::vector<int> namespaces_;  // Likewise.
  std::vector<Who> awaiting_news_;
};

}  // namespace upmi::sim::dynamic
