#include "t/sim/runs/two_runs.hpp"

#include <algorithm>
#include <map>
#include <stdexcept>
#include <string>
#include <utility>

namespace upmi::sim {
namespace {

using namespace std::chrono_literals;

// A verdict waits 10 s for a host that is held up, and must not wait until it wakes.
constexpr Duration verdict_due = 13s;
constexpr Duration hold_up_time = 20s;
constexpr Duration horizon = 1min;

template <class... Pieces>
void expect(bool holds, const Pieces&... complaint) {
  if (!holds) throw std::runtime_error(concat(complaint...));
}

// All names are equally long, so that none is part of another.
std::string host_name_of(int broker) { return concat("host", 100 + broker); }

// What the user is told.
std::string words_of(const HostRun::Stage& stage) {
  std::string words = stage.notices;
  for (const std::string& line : describe(stage.verdict.value())) append(words, line, '\n');
  return words;
}

}  // namespace

TwoRuns::Host::Host(TwoRuns& owner, int self)
    : Process(owner.timeline_),
      launch(owner),
      number(self),
      station(owner.network_, *this),
      wire_up(*this, station, {host_name_of(self)},
              {.all_reported = [](const std::vector<Machine>&) {},
               .tree_up =
                   [this] {
                     broker.emplace(wire_up.links(), std::bind_front(&Host::make_run, this));
                   }}) {}

void TwoRuns::Host::turn(const Action& action) {
  if (!running) return;
  if (held_up_turns) return held_up_turns->push_back(action);
  action();
  if (!broker) return;
  if (run && run->is_over()) {
    launch.timeline_.trace("host ", number, " ends run ", runs_made);
    expect(!run->has_living_rank(), "a rank outlived its run on host ", number);
    broker->end_run();
    run.reset();
  }
  if (number == 0) launch.lead(*broker);
  if (running && broker->may_exit()) exit();
}

broker::LinkUser* TwoRuns::Host::make_run(std::string_view plan) {
  HostRun::Stage& stage = launch.stages_.at(runs_made++);
  launch.timeline_.trace("host ", number, " begins run ", runs_made);
  if (number == launch.victim_ && runs_made == 1) {
    turn_after(launch.timeline_.random.up_to(40ms), [this] { launch.strike(*this); });
  }
  run = std::make_unique<HostRun>(*this, launch.timeline_.random, broker.value(),
                                  broker::decode_plan(plan, launch.tree_.hosts).value().job, stage,
                                  launch.timeline_);
  return run.get();
}

void TwoRuns::Host::exit() {
  launch.timeline_.trace("host ", number, " exits");
  running = false;
  station.close();
}

TwoRuns::TwoRuns(std::uint64_t seed, bool traced)
    : timeline_(seed, traced),
      network_{timeline_, timeline_.random.among<Duration>({100us, 5ms})},
      tree_{timeline_.random.between(3, 8), timeline_.random.among({1, 2, 3, 16})},
      fate_(timeline_.random.among({LeafFate::unharmed, LeafFate::killed, LeafFate::held_up})),
      victim_(timeline_.random.between(tree_.parent_of(tree_.hosts - 1) + 1, tree_.hosts - 1)),
      culprit_host_(timeline_.random.below(victim_)) {
  for (int number = 0; number < tree_.hosts; ++number) hosts_.emplace_back(*this, number);
  timeline_.trace(tree_.hosts, " hosts at fanout ", tree_.fanout, "; a rank fails on host ",
                  culprit_host_);
}

LeafFate TwoRuns::play() {
  std::map<int, broker::Card> cards;
  for (Host& host : hosts_) {
    cards[host.number] = host.wire_up.listen({tree_, host.number, host_name_of(host.number)});
  }
  for (Host& host : hosts_) host.wire_up.connect(cards);
  while (timeline_.now() < horizon && timeline_.step()) {
  }
  check_end();
  const bool was_named = std::ranges::any_of(stages_, [&](const HostRun::Stage& stage) {
    return words_of(stage).find(host_name_of(victim_)) != std::string::npos;
  });
  return was_named ? fate_ : LeafFate::unharmed;
}

// The root's loop of restarts.
void TwoRuns::lead(broker::Broker& root) {
  const std::size_t runs = hosts_.front().runs_made;
  if (root.has_run()) return;
  if (runs == stages_.size()) return root.dismiss();
  if (runs == 1) check_first_verdict();
  root.begin_run(broker::encode_plan(plan_run(runs)));
}

// The first run has a rank on the culprit's host. The second avoids that host and the victim.
broker::Plan TwoRuns::plan_run(std::size_t run) {
  Placement placement;
  for (int host = 0; host < tree_.hosts; ++host) {
    if (run == 1 && (host == culprit_host_ || host == victim_)) continue;
    if (host == culprit_host_) stages_[0].culprit = placement.size;
    const bool is_needed = host == culprit_host_ || placement.size == 0;
    const int ranks = timeline_.random.between(is_needed ? 1 : 0, 2);
    if (ranks > 0) placement.append(host, ranks);
  }
  if (run == 1) second_size_ = placement.size;
  return {{.spec = {.programs = {{.count = placement.size}}}, .placement = placement}};
}

void TwoRuns::strike(Host& leaf) {
  if (fate_ == LeafFate::killed) leaf.exit();
  if (fate_ != LeafFate::held_up) return;
  timeline_.trace("host ", leaf.number, " is held up");
  leaf.held_up_turns.emplace();
  beat_until(leaf, timeline_.now() + hold_up_time);
}

void TwoRuns::beat_until(Host& leaf, Duration waking) {
  if (timeline_.now() >= waking) {
    const std::vector<Action> turns = std::exchange(leaf.held_up_turns, std::nullopt).value();
    for (const Action& action : turns) leaf.turn(action);
    return;
  }
  leaf.station.beat();
  timeline_.after(1s, [this, &leaf, waking] { beat_until(leaf, waking); });
}

// --- The oracle

void TwoRuns::check_first_verdict() const {
  const Cause& cause = stages_[0].verdict.value().cause;
  const std::string words = words_of(stages_[0]);
  timeline_.trace(words);
  expect(timeline_.now() < verdict_due, "the first verdict was withheld");
  const bool blames_culprit =
      cause.status == HostRun::culprit_status && cause.host == host_name_of(culprit_host_);
  const bool blames_victim = fate_ == LeafFate::killed && cause.kind == CauseKind::host_lost &&
                             cause.host == host_name_of(victim_);
  expect(blames_culprit || blames_victim, "wrong blame: ", cause.text);
  expect(timeline_.now() < 1s || words.find(host_name_of(victim_) + " is held up") != words.npos,
         "the verdict waited for a host that it does not name");
}

void TwoRuns::check_end() const {
  expect(stages_[0].verdict.has_value(), "the first run never concluded");
  const HostRun::Stage& second = stages_[1];
  expect(second.verdict.has_value(), "the second run never concluded");
  const Cause& cause = second.verdict.value().cause;
  expect(cause.kind == CauseKind::none, "the second run failed: ", cause.text);
  expect(second.ranks_released == second_size_, "a rank of the second run did not finish");
  for (const Host& host : hosts_) expect(!host.running, "host ", host.number, " never exited");
}

}  // namespace upmi::sim
