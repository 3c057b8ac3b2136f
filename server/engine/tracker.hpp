// The state of one host's ranks: their sessions, barriers and keys, whichever protocol they speak.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/engine/departures.hpp"
#include "server/engine/roster.hpp"
#include "server/engine/store.hpp"

namespace upmi::engine {

// Ranks that share barriers and keys: the job as launched, or the result of one spawn.
struct Namespace {
  // What they share on one protocol, between init and finalize.
  struct Generation {
    Store store;
    Contribution brought;
    std::string local_ring;  // Ring values for neighbours on this host, which need not travel.
    int connected = 0;
    int arrived = 0;
    int finished = 0;
    std::map<std::string, std::string, std::less<>> node_attributes;
  };

  int size = 0;
  ProcessId first = 0;
  int local_size = 0;
  std::string name;
  std::string spawner;       // The name of the namespace that spawned it.
  std::string initial_keys;  // Records.
  std::map<std::pair<Protocol, std::uint32_t>, Generation> generations;

  std::size_t count_node_attributes() const {
    std::size_t count = 0;
    for (const auto& [key, generation] : generations) count += generation.node_attributes.size();
    return count;
  }
};

class Tracker {
 public:
  Tracker(const Job& job, int host, Roster& roster, Outbox& outbox);

  // What ranks do.
  void init(Process& process, Protocol protocol);
  void finalize(Process& process, Protocol protocol);
  void put(Process& process, const wire::fast::Record& record);
  void enter_barrier(Process& process);
  void enter_fence(std::string_view data);
  void abort(Process& process, std::optional<long long> code, std::string_view message);
  void reject(Process& process, std::string_view what);
  void disconnect(Process& process, Protocol protocol);
  void exited(Process& process, const Exit& exit);

  // What the judge says. release() returns the processes to answer.
  std::vector<ProcessId> release(const Release& release);
  void note(const Departure& departure);

  // A spawned namespace stays on this host.
  void add_namespace(int id, const Process& parent, const std::vector<Program>& programs,
                     std::string initial_keys);
  void disown_namespace(int id);

  Namespace& nspace(int id) { return namespaces_.at(id); }
  Namespace::Generation& generation_of(const Process& process, Protocol protocol = Protocol::pmi);
  std::string kvsname_of(const Process& process) const;
  int job_size() const { return namespaces_.at(0).size; }

  // Whether exiting 0 without finalizing is a failure.
  bool strict() const { return !keep_going_ && (job_size() > 1 || namespaces_.size() > 1); }

  // Only the first fault that ends the job is passed on; the inquest finds the others.
  void raise(Cause cause, bool ends_job = true);

 private:
  void drop_past_generations(Namespace& own, Protocol protocol);
  void arrive(Process& process, Protocol protocol);
  void complain(Process& process, Cause cause);
  void depart(const Departure& departure);
  void check_stranded(const Process& process, Protocol protocol);

  Roster& roster_;
  Outbox& outbox_;
  bool keep_going_;
  bool offers_pmix_;
  std::map<int, Namespace> namespaces_;
  Departures departures_;
  bool raised_ = false;
};

Cause store_overflow(std::string_view host);

}  // namespace upmi::engine
