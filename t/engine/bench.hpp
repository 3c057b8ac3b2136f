// A job on one host, with a supervisor that obeys at once and remembers what it was told.
#pragma once

#include <algorithm>
#include <csignal>
#include <map>

#include "libupmi/wire/pmi1.hpp"
#include "server/engine/engine.hpp"
#include "t/sim/memory_platform.hpp"

namespace upmi::test {

inline Job job_of(int size, const Rules& rules = {}, PmiOffer pmi = PmiOffer::pmi) {
  return {.spec = {.programs = {{.count = size}}, .rules = rules, .pmi = pmi},
          .placement = Placement::on_one_host(size),
          .name = "job"};
}

class Bench {
  sim::MemoryPlatform platform_;

 public:
  explicit Bench(int size, const Rules& rules = {}) : Bench(job_of(size, rules), size) {}
  Bench(const Job& job, int started)
      : engine(job, {.host_name = "node", .platform = &platform_, .has_connector = true}) {
    for (int id = 0; id < started; ++id) start(id);
  }

  void start(int id) {
    engine.started(id, 100 + id);
    running_.push_back(id);
  }

  void init_all(int version = 1) {
    for (const int id : running_) send(id, wire::pmi1::line("init", "pmi_version", version));
  }

  // Returns what that connection has been sent since it last looked.
  std::string send(engine::ConnectionId id, std::string_view bytes) {
    engine.receive(id, bytes);
    return replies(id);
  }

  std::string replies(engine::ConnectionId id) {
    act();
    return std::exchange(replies_[{id.process, id.number}], {});
  }

  void exit(int id, const Exit& how = {}) {
    die(id, how);
    act();
  }

  void signal(int number, SignalRoute route = SignalRoute::front) {
    engine.signalled(number, route);
    act();
  }

  void advance(Duration now) {
    engine.advance(now);
    act();
  }

  void act() {
    const Overloaded obey{
        [&](const engine::Reply& reply) {
          replies_[{reply.process, reply.connection}] += reply.bytes;
        },
        [&](const engine::Collect& each) { engine.pmix().collected(each.barrier, "cards"); },
        [&](const engine::ReleasePmix& each) {
          const engine::Outcome outcome = each.release.outcome;
          fences.push_back(outcome == engine::Outcome::timed_out     ? "timed out"
                           : outcome == engine::Outcome::member_died ? "member died"
                                                                     : each.release.data.pmix);
        },
        [&](const engine::Casualty& each) { casualties.push_back(each.rank); },
        [&](const engine::Disown& each) { disowned.push_back(each.nspace); },
        [&](const engine::AnswerPmix& each) { answers.push_back(each.answer); },
        [&](const engine::StartNamespace& each) {
          spawns.push_back(engine.roster().namespaces.at(each.nspace).plan);
        },
        [&](const engine::SignalRanks& order) {
          if (!order.already_sent) signals.push_back(order.signal);
        },
        [&](const engine::Notice& notice) { append(notices, notice.text, '\n'); },
        [&](const engine::Inspect&) {
          for (const int id : dumping) engine.ending().found_dying(id, core_signal);
          engine.ending().inspected();
        },
        [&](const engine::Terminate& order) {
          terminated.insert(terminated.end(), order.others.begin(), order.others.end());
          for (const int id : order.aborted) die(id, {0, SIGKILL});
        },
        [&](const engine::Kill& kill) {
          for (const int id : std::vector(running_)) {
            if (std::count(kill.spared.begin(), kill.spared.end(), id) +
                    std::ranges::count(dumping, id) ==
                0)
              die(id, {0, SIGKILL});
          }
        },
        [&](const engine::AwaitBackground& order) {
          if (!has_background_job) engine.ending().idle(order.respite);
        },
        [&](const engine::CheckOutput&) {
          engine.output_checked(std::exchange(has_printed, false));
        },
        [&](const engine::CleanUp&) { engine.ending().cleaned_up(); },
        [&](const engine::Conclude& end) {
          status = end.verdict.cause.status;
          was_warned = end.verdict.was_warned;
          for (const std::string& line : describe(end.verdict)) append(text, line, '\n');
        },
        [](const auto&) {},
    };
    while (const auto action = engine.next()) std::visit(obey, *action);
  }

  bool is_running(int id) const { return std::count(running_.begin(), running_.end(), id) > 0; }

  static constexpr int undecided = -1;

  engine::Engine engine;
  int status = undecided;
  bool was_warned = false;
  std::string text;
  std::string notices;
  std::vector<int> signals;
  std::vector<int> terminated;
  std::vector<int> dumping;  // Those that an inspection will find dumping core.
  int core_signal = 0;
  bool has_background_job = false;
  bool has_printed = false;
  std::vector<std::string> fences;
  std::vector<engine::Answer> answers;
  std::vector<NamespacePlan> spawns;
  std::vector<RankId> casualties;
  std::vector<int> disowned;

 private:
  void die(int id, const Exit& how) {
    std::erase(running_, id);
    engine.exited(id, how);
  }

  std::vector<int> running_;
  std::map<std::pair<int, int>, std::string> replies_;
};

}  // namespace upmi::test
