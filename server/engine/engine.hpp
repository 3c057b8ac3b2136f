// One host's share of a job: bytes and events in, actions out. It has no socket, process or clock.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "server/engine/actions.hpp"
#include "server/engine/ending.hpp"
#include "server/engine/inquest.hpp"
#include "server/engine/judge.hpp"
#include "server/engine/lookout.hpp"
#include "server/engine/pmi_service.hpp"
#include "server/engine/reducer.hpp"
#include "server/engine/respite_watch.hpp"
#include "server/engine/signal_inbox.hpp"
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

// Every host has a tracker and a reducer, and host 0 also has the judge. A job on one host is a
// tree of one. Drain next() after any input.
class Engine {
 public:
  Engine(const Job& job, const Site& site);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  std::optional<Action> next();

  void advance(Time now);
  std::optional<Time> deadline() const;

  // Processes. Report all that one has sent before its exit.
  void started(ProcessId id, int pid);
  // Returns nothing if the process is to have no further connection.
  std::optional<ConnectionId> connect(ProcessId id);
  void receive(ConnectionId id, std::string_view bytes, int sender_pid = 0);
  void hang_up(ConnectionId id);
  void exited(ProcessId id, const Exit& exit);
  // Before exited(), for the verdict.
  void examined(ProcessId id, Death death) {
    roster_.processes[id].death = std::make_unique<Death>(std::move(death));
  }

  // What they do through PMIx. `speaker` is the pid of the program that has connected, or 0.
  void pmix_connected(ProcessId id, int speaker);
  void pmix_committed(ProcessId id) { tracker_.commit(roster_.processes[id]); }
  // libupmi has spoken on that connection.
  void pmix_serves_runtime(ProcessId id, bool is_broker) {
    tracker_.note_runtime({id, Protocol::pmix}, is_broker);
  }
  void pmix_finalized(ProcessId id);
  void pmix_aborted(ProcessId id, int code, std::string_view message);
  void pmix_rejected(ProcessId id, std::string_view what);
  // `wanted` gives the kind, the name and the members, among which is this process. It must not be
  // in a barrier like that already. Returns nothing if it is no longer heard.
  std::optional<BarrierId> pmix_enter(ProcessId id, BarrierId wanted,
                                      std::optional<Duration> timeout = {});
  // Returns the ticket of the AnswerPmix that follows.
  std::uint64_t pmix_ask(ProcessId id, Question question, Patience patience = {});

  // The launcher's own news.
  void signalled(int signal, SignalRoute route);
  void fail(Cause cause);
  void lose_output(Cause cause) { outbox_.up.emplace_back(Fault{std::move(cause), true, true}); }
  // For the report.
  void bound(ProcessId id, Binding binding) {
    roster_.processes[id].binding = std::make_unique<Binding>(std::move(binding));
  }
  void remark(Remark remark) { outbox_.up.emplace_back(std::move(remark)); }
  // On the root. Returns the serial of the Tell that follows, unless the job is ending.
  std::optional<std::uint32_t> ask_where(View view) {
    return judge_ ? judge_->ask_where(std::move(view)) : std::nullopt;
  }

  // Answers to Collect, FetchData, StartNamespace, LookAt, Locate, AwaitBackground, Inspect and
  // CleanUp.
  void pmix_collected(const BarrierId& barrier, std::string data);
  void pmix_fetched(Answer answer) { tracker_.requests().fetched(std::move(answer)); }
  void launched(int nspace, std::string_view error = {});
  void looked(Sighting sighting);
  void located(std::uint32_t serial, Whereabouts where) {
    lookout_.located(serial, std::move(where));
  }
  void idle(Respite respite);
  void found_dying(ProcessId id, std::optional<int> core_signal = {});  // As in Finding.
  void inspected();
  void cleaned_up(std::vector<std::string> remarks = {});

  // The tree. A host that loses its parent gives itself an End with `launcher_lost`.
  void from_parent(Down message);
  void from_child(int host, Up message);
  // Returns whether any rank has been placed on that host or below it.
  bool lose_child(int host, Cause cause);

  HostPhase phase() const { return phase_; }
  bool in_grace() const { return grace_until_.has_value(); }
  const Process& process(ProcessId id) const { return roster_.processes[id]; }
  const Session& session(ConnectionId id) const { return process(id.process).sessions[id.number]; }
  // As in Tracker.
  bool is_helper(ProcessId id, int speaker) const {
    return tracker_.is_helper(process(id), speaker);
  }
  const Roster& roster() const { return roster_; }
  // Whether a large read is called for. Small ones bound the replies that one read can cause.
  bool expects_bulk(ConnectionId id) { return service_.expects_bulk(id); }

 private:
  void pass_up(std::vector<Up> messages);
  void route(int host, Down message);
  void obey(const Down& message);
  void release(const Release& release);
  void answer(const Answer& answer);
  void launch(const NamespacePlan& plan);
  void disown(int nspace);
  void forget(int nspace);
  void receive_signal(int signal, SignalRoute route);
  void deliver(const SignalRanks& order);
  void end(const End& end);
  void hurry();
  void do_what_is_owed();
  Time owed_end_due() const;
  void end_grace();
  void kill(std::vector<ProcessId> spared);
  void move_on(HostEvent event, const Cause& trigger = {});
  void check_ranks_left();
  void check_exits();
  void check_exits(Namespace& nspace);
  bool frozen() const { return phase_ >= HostPhase::frozen; }
  // Under --grace the survivors are served to the end, so that they can finalize.
  bool ignores_requests() const { return frozen() && rules_.grace == Duration{}; }
  int branch_of(int child) const { return 1 + child - site_.tree.first_child(site_.host); }

  Site site_;
  Rules rules_;
  Outbox outbox_;
  Roster roster_;
  Tracker tracker_;
  PmiService service_;
  Reducer reducer_;
  Lookout lookout_;
  std::optional<Judge> judge_;
  Inquest inquest_;
  SignalInbox signals_;
  RespiteWatch respite_;

  std::size_t running_ = 0;
  HostPhase phase_ = HostPhase::running;
  std::optional<Time> spare_until_;
  std::optional<Time> grace_until_;
  // What waits for the look before the kill. An End may also wait for owed_end_due().
  bool owes_frozen_ = false;
  std::optional<End> owed_end_;
  std::optional<Time> launcher_lost_at_;

  bool suspended_ = false;
  Duration time_suspended_{};
};

}  // namespace upmi::engine
