// The judge's service for names and reads. It holds and times those that wait for another rank.
#pragma once

#include <list>
#include <map>
#include <optional>

#include "server/engine/names.hpp"
#include "server/engine/roster.hpp"
#include "server/engine/stack_queries.hpp"
#include "server/engine/wait_clock.hpp"

namespace upmi::engine {

class OpenRequests {
 public:
  OpenRequests(const Rules& rules, const Roster& roster, StackQueries& queries, Outbox& outbox)
      : rules_(rules), roster_(roster), queries_(queries), outbox_(outbox) {}

  // Any question but a spawn.
  void serve(const Request& request);
  // From the host of the rank that was read.
  void hear(Answer answer);
  void namespace_finished(int nspace) { names_.namespace_finished(nspace); }

  // Returns the cause if a wait has run into --barrier-timeout.
  std::optional<Cause> advance();
  Time deadline() const { return next_due_; }

  bool empty() const { return held_.empty(); }
  // Whether one will soon be answered by its timeout, so that its asker goes on.
  bool any_ends_soon() const;

 private:
  struct Held {
    Request request;
    WaitClock clock;
  };
  using Key = std::pair<int, std::uint64_t>;  // The asker's host, and the ticket.

  void hold(const Request& request);
  void serve_held_lookups();
  void read(const Request& request, const Read& wanted);

  const Rules& rules_;
  const Roster& roster_;
  StackQueries& queries_;
  Outbox& outbox_;
  Names names_;
  std::map<Key, Held> held_;
  std::list<Key> lookups_;  // In the order in which they came.
  Time quiet_until_{};
  Time next_due_ = never;  // No clock is due earlier. There can be a read for each pair of hosts.
};

}  // namespace upmi::engine
