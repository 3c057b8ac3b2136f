// The state of one host's ranks: their sessions and keys, whichever protocol they speak.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/engine/barriers.hpp"
#include "server/engine/requests.hpp"

namespace upmi::engine {

class Tracker {
 public:
  // With `has_connector`, ranks can open connections besides those that they begin with.
  // `platform` may be null.
  Tracker(const Job& job, bool has_connector, Platform* platform, Roster& roster, Outbox& outbox);

  // Whether `speaker` was started by a process that has initialised as this rank and still lives,
  // even if that process has finalized. Such a helper must not join the job.
  bool is_helper(const Process& process, int speaker) const;

  // What ranks do. `speaker` is the pid of the program that speaks, or 0.
  std::optional<ConnectionId> connect(Process& process);
  void init(ConnectionId id, int speaker);
  void finalize(ConnectionId id);
  // Its finalize will end only a bootstrap.
  void note_runtime(ConnectionId id, bool says_broker = false);
  void put(ConnectionId id, const wire::fast::Record& record);
  void enter_barrier(ConnectionId id);
  // Returns the barrier, of which `wanted` gives only the kind, the name and the members.
  BarrierId enter_pmix(Process& process, BarrierId wanted, std::optional<Duration> timeout,
                       bool collects);
  void commit(Process& process);
  void abort(Process& process, std::optional<long long> code, std::string_view message);
  void reject(Process& process, std::string_view what);
  void disconnect(ConnectionId id);
  void exited(Process& process, const Exit& exit);

  // What the judge says. release() returns the connections to answer.
  std::vector<ConnectionId> release(const Release& release);
  Namespace& add_namespace(NamespacePlan plan);
  void disown(Namespace& failed);
  Headcount count_heads(const Census& census) const;

  Barriers& barriers() { return barriers_; }
  Requests& requests() { return requests_; }
  Namespace& nspace(int id) { return roster_.namespaces.at(id); }
  Namespace::Generation& generation_of(ConnectionId id);
  std::string kvsname_of(ConnectionId id) const;
  std::string name_of(int nspace) const;
  int universe_of(const Process& process) {
    return std::max(universe_, nspace(process.id.nspace).size());
  }

 private:
  void join_generation(ConnectionId id);
  void disconnect_all(Process& process);
  bool may_connect_without_pmi_fd(const Process& process) const;
  void drop_past_generations(Namespace& own);
  void complain(Process& process, Cause cause);
  void check_casualty(Process& process);
  void report_failure(const Process& process);
  void note_left(Process& process, Protocol protocol);

  Roster& roster_;
  Outbox& outbox_;
  Platform* platform_;
  Barriers barriers_{roster_, outbox_};
  Requests requests_{roster_, outbox_};
  std::string job_name_;
  std::string memory_kinds_;
  int universe_;
  bool has_connector_;
};

Cause store_overflow(std::string_view host);
// What a rank did wrong if a second process initialises in its name, and the cure. `pid` may be 0.
std::string helper_refusal(int pid, std::string_view protocol);

}  // namespace upmi::engine
