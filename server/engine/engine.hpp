// One host's share of a job: bytes and events in, actions out. It has no socket, process or clock.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "server/engine/actions.hpp"
#include "server/engine/host_ending.hpp"
#include "server/engine/judge.hpp"
#include "server/engine/pmi_service.hpp"
#include "server/engine/pmix_service.hpp"
#include "server/engine/reducer.hpp"
#include "server/engine/stack_collector.hpp"
#include "server/engine/tracker.hpp"
#include "server/engine/tree_shape.hpp"

namespace upmi::engine {

struct Site {
  TreeShape tree;
  int host = 0;
  std::string host_name;
  Platform* platform = nullptr;
  bool has_connector = false;  // Whether connect() may be called.
};

// Owns one host's parts, and moves messages between them. Host 0 also has the judge. A job on one
// host is a tree of one. An engine serves one attempt at a job, and is used from one thread. Drain
// next() after any input.
class Engine {
 public:
  Engine(const Job& job, const Site& site);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  std::optional<Action> next();
  void advance(Time now);
  std::optional<Time> deadline() const;

  // --- Processes. Report all that a process has sent before its exit.
  void started(ProcessId id, int pid);
  void launched(int nspace, std::string_view error = {});  // Answers StartNamespace.
  void exited(ProcessId id, const Exit& exit);
  // These two are for the verdict and the report.
  void examined(ProcessId id, Death death) {
    roster_.processes[id].death = std::make_unique<Death>(std::move(death));
  }
  void bound(ProcessId id, Binding binding) {
    roster_.processes[id].binding = std::make_unique<Binding>(std::move(binding));
  }

  // --- Their PMI connections
  // Returns nullopt if the process is to have no further connection.
  std::optional<ConnectionId> connect(ProcessId id);
  void receive(ConnectionId id, std::string_view bytes, int sender_pid = 0);
  void hang_up(ConnectionId id);
  // Whether a large read is called for. Small reads bound the replies that one read can cause.
  bool expects_bulk(ConnectionId id) { return pmi_.expects_bulk(id); }

  // --- The launcher's own news
  void signalled(int signal, SignalRoute route);
  void report(Fact fact, Cause cause) { outbox_.report(fact, std::move(cause)); }
  void remark(Remark remark) { outbox_.up.emplace_back(std::move(remark)); }
  void output_checked(bool any_printed) { outbox_.up.emplace_back(OutputChecked{any_printed}); }
  // On the root. Returns the serial of the TellWhere that follows, unless the job is ending.
  std::optional<std::uint32_t> ask_where(View view) {
    return judge_ ? judge_->ask_where(std::move(view)) : std::nullopt;
  }

  // --- The tree
  void from_parent(Down message);
  void from_child(int host, Up message);
  void lose_parent() { from_parent(Order{HostEvent::go_alone}); }
  // Returns whether any rank has been placed on that host or below it.
  bool lose_child(int host, Cause cause);
  bool has_had_ranks(int child) const { return reducer_.has_had_ranks(child); }

  // --- Parts that have callers of their own
  PmixService& pmix() { return pmix_; }
  StackCollector& stacks() { return stacks_; }
  HostEnding& ending() { return ending_; }
  const HostEnding& ending() const { return ending_; }

  const Roster& roster() const { return roster_; }
  const Process& process(ProcessId id) const { return roster_.processes[id]; }
  const Session& session(ConnectionId id) const { return process(id.process).sessions[id.number]; }

 private:
  void pass_up(std::vector<Up> messages);
  void route(int host, Down message);
  void obey(const Down& message);
  void release(const Release& release);
  void answer(const Answer& answer);
  void note_casualty(const Casualty& casualty);
  void launch(const NamespacePlan& plan);
  void disown(int nspace);
  void forget(int nspace);
  void receive_signal(int signal, SignalRoute route);
  void check_exits();
  void check_exits(Namespace& nspace);
  // The deadlines of an ending must pass even if the job was suspended.
  bool is_clock_stopped() const { return suspended_ && ending_.phase() <= HostPhase::winding_down; }

  Site site_;
  Outbox outbox_;
  Roster roster_;
  Tracker tracker_;
  Reducer reducer_;
  StackCollector stacks_;
  HostEnding ending_;
  PmiService pmi_;
  PmixService pmix_;
  std::optional<Judge> judge_;

  bool suspended_ = false;  // By Ctrl-Z.
  Duration time_suspended_{};
};

}  // namespace upmi::engine
