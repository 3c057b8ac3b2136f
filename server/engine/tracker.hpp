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
  Tracker(const Job& job, Roster& roster, Outbox& outbox);

  // What ranks do. `speaker` is the pid of the program that speaks, or 0.
  void init(Process& process, Protocol protocol, int speaker);
  void finalize(Process& process, Protocol protocol);
  void put(Process& process, const wire::fast::Record& record);
  void enter_barrier(Process& process);
  // Returns the barrier, of which `wanted` gives only the kind, the name and the members.
  BarrierId enter_pmix(Process& process, BarrierId wanted, std::optional<Duration> timeout);
  void commit(Process& process);
  void abort(Process& process, std::optional<long long> code, std::string_view message);
  void reject(Process& process, std::string_view what);
  void disconnect(Process& process, Protocol protocol);
  void exited(Process& process, const Exit& exit);

  // What the judge says. release() returns the processes to answer.
  std::vector<ProcessId> release(const Release& release);
  Namespace& add_namespace(NamespacePlan plan);
  void disown(Namespace& failed);
  Headcount count_heads(Platform* platform) const;

  Barriers& barriers() { return barriers_; }
  Requests& requests() { return requests_; }
  Namespace& nspace(int id) { return roster_.namespaces.at(id); }
  Namespace::Generation& generation_of(const Process& process);
  std::string kvsname_of(const Process& process) const;
  std::string kvsname_of(int nspace) const;
  int universe_of(const Process& process) {
    return std::max(universe_, nspace(process.id.nspace).size());
  }

  // Whether exiting 0 without finalizing is a failure.
  bool strict() const;

 private:
  void join_generation(Process& process);
  void drop_past_generations(Namespace& own);
  void complain(Process& process, Cause cause);
  void note_left(Process& process, Protocol protocol);

  Roster& roster_;
  Outbox& outbox_;
  Barriers barriers_{roster_, outbox_};
  Requests requests_{roster_, outbox_};
  std::string job_name_;
  std::string memory_kinds_;
  int universe_;
  bool keep_going_;
};

Cause store_overflow(std::string_view host);

}  // namespace upmi::engine
