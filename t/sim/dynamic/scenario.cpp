// The ranks' steps are drawn as one row of events, so a job without a mishap cannot deadlock.
#include "t/sim/dynamic/scenario.hpp"

#include <algorithm>
#include <csignal>

#include "server/engine/limits.hpp"

namespace upmi::sim::dynamic {
namespace {

class Author {
 public:
  explicit Author(Random& random) : random_(random) {}

  Scenario write() {
    lay_out_hosts();
    // Enough finished namespaces for the first to be forgotten.
    const bool crowded = random_.one_in(8);
    for (int n = random_.below(12); n > 0; --n) add_event();
    for (int n = crowded ? int{engine::limits::finished_namespaces} + 6 : 0; n > 0; --n)
      add_errand();
    if (crowded && random_.one_in(2)) add_meeting_with_the_dead();
    for (int n = random_.below(4); n > 0; --n) add_event();
    for (std::vector<Step>& script : scenario_.scripts) {
      script.push_back({Do::finalize});
      if (random_.one_in(8)) script.push_back({Do::sleep, 5000});
      script.push_back({Do::exit});
    }
    for (int n = random_.among({0, 0, 1, 1, 1, 2}); n > 0; --n) add_mishap();
    for (int n = has_ulfm() ? random_.between(1, 4) : 0; n > 0; --n) add_death();
    return std::move(scenario_);
  }

 private:
  bool has_ulfm() const { return scenario_.job.spec.rules.ulfm; }
  Who anyone() { return active_[random_.below(std::ssize(active_))]; }
  void add(Who who, Step step) { scenario_.scripts[who].push_back(std::move(step)); }

  void lay_out_hosts() {
    const int hosts = random_.among({1, 2, 3, 4, 7});
    first_host_ = hosts > 1 && random_.one_in(3) ? 1 : 0;
    Job& job = scenario_.job;
    job.slots.resize(hosts);
    for (int host = 0; host < hosts; ++host) {
      job.host_labels.push_back(name_of_host(host));
      if (host >= first_host_) job.slots[host] = random_.between(1, 3);
    }
    const int size = random_.between(1, 6);
    job.name = "job";
    job.spec = {.programs = {{size, {"0"}}},
                .layout = {0, random_.among({MapBy::block, MapBy::node})}};
    job.spec.rules.ulfm = random_.one_in(4);
    job.spec.rules.keep_going = !has_ulfm() && random_.one_in(3);
    job.placement =
        place(size, std::span(job.slots).subspan(first_host_), job.spec.layout, first_host_);
    scenario_.tree = {hosts, random_.between(1, 3)};
    scenario_.link_delay = random_.among<Duration>({10us, 200us, 2ms});
    add_family({.size = size}, true);
  }

  void add_family(Family family, bool stays) {
    family.first = static_cast<Who>(scenario_.scripts.size());
    if (family.parent >= 0)
      add(family.parent, {Do::spawn, static_cast<int>(scenario_.families.size())});
    for (Who who = family.first; who < family.first + family.size; ++who) {
      scenario_.scripts.push_back({{Do::init}});
      if (has_ulfm()) add(who, {Do::commit});
      if (has_ulfm() && !stays && random_.one_in(2)) add(who, {Do::crash, SIGKILL});
      scenario_.family_of.push_back(static_cast<int>(scenario_.families.size()));
      if (stays) active_.push_back(who);
    }
    scenario_.families.push_back(family);
  }

  void add_errand() {
    add_family({.size = random_.between(1, 2), .parent = 0}, false);
    add(0, {Do::sleep, 60});
  }

  void add_meeting_with_the_dead() {
    const Family& errand = scenario_.families[scenario_.families.size() - 20];
    add(0, {Do::meet, 0, {0, errand.first}, WaitKind::disconnect});
  }

  void add_meeting() {
    Step step{Do::meet};
    step.kind = random_.among(
        {WaitKind::barrier, WaitKind::barrier, WaitKind::connect, WaitKind::construct});
    for (int n = random_.between(1, 3); n > 0; --n) {
      const Who one = anyone();
      const Family& family = scenario_.families[scenario_.family_of[one]];
      const bool whole = random_.one_in(2);
      step.others.insert(one);
      for (int rank = 0; whole && rank < family.size; ++rank)
        step.others.insert(family.first + rank);
    }
    // So short that arrivals cross the news of it.
    const bool hasty = random_.one_in(3);
    for (const Who who : step.others) {
      step.timeout.reset();
      if (hasty && !random_.one_in(4)) step.timeout = 1us + random_.up_to(4 * scenario_.link_delay);
      if (random_.one_in(6)) add(who, {Do::sleep, random_.among({1, 5, 3000})});
      add(who, step);
    }
  }

  void add_event() {
    const int dice = random_.below(10);
    const Who one = anyone();
    if (dice < 2) {
      Family family{.size = random_.between(1, 4), .parent = one, .fails = random_.one_in(8)};
      if (random_.one_in(3)) family.host = random_.between(first_host_, scenario_.tree.hosts - 1);
      add_family(family, true);
    } else if (dice == 2) {
      if (random_.one_in(3)) add(one, {Do::sleep, 3000});
      add(one, {Do::publish, ++names_, {one}});
      add(anyone(), {Do::look_up, names_, {one}});
    } else if (dice == 3) {
      add(one, {Do::commit});
      add(anyone(), {Do::read, 0, {one}});
    } else {
      add_meeting();
    }
  }

  void add_mishap() {
    std::vector<Step>& script = scenario_.scripts[anyone()];
    const auto point = script.begin() + random_.below(std::ssize(script));
    if (random_.one_in(4)) {
      if (point->what != Do::init && point->what < Do::finalize) script.erase(point);
      return;
    }
    script.erase(point, script.end());
    const auto end = random_.among<std::vector<Step>>({
        {{Do::exit}},
        {{Do::exit, 9}},
        {{Do::crash, SIGSEGV}},
        {{Do::finalize}, {Do::exit}},
        {{Do::finalize}, {Do::sleep, 5000}, {Do::exit}},
        {{Do::close}, {Do::sleep, 5000}, {Do::exit}},
    });
    script.insert(script.end(), end.begin(), end.end());
  }

  // At any point after the commit, from which on the job can outlive the rank.
  void add_death() {
    std::vector<Step>& script = scenario_.scripts[anyone()];
    if (script.size() < 3) return;
    script.erase(script.begin() + random_.between(2, static_cast<int>(script.size()) - 1),
                 script.end());
    script.push_back(random_.among<Step>({{Do::crash, SIGKILL}, {Do::exit}, {Do::exit, 9}}));
    if (script.size() > 3 && script.end()[-2].what == Do::meet && random_.one_in(2))
      script.insert(script.end() - 2, {Do::alarm, random_.below(3)});
  }

  Random& random_;
  Scenario scenario_;
  int first_host_ = 0;
  std::vector<Who> active_;  // Those that take part in events.
  int names_ = 0;
};

}  // namespace

Scenario invent(Random& random) { return Author(random).write(); }

}  // namespace upmi::sim::dynamic
