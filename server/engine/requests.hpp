// One host's part in the questions that ranks ask: those of its own ranks, and reads of their data.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "server/engine/roster.hpp"

namespace upmi::engine {

class Requests {
 public:
  Requests(Roster& roster, Outbox& outbox) : roster_(roster), outbox_(outbox) {}

  // Returns the ticket that the answer will bear.
  std::uint64_t ask(Process& asker, Protocol protocol, Question question, Patience patience = {});
  // Returns the protocol that the question came by, if it is still open.
  std::optional<Protocol> take(const Answer& answer);

  // A read of one of this host's ranks. It is held until that rank commits or leaves.
  void fetch(Request request);
  void check_fetches(const RankId& owner);
  void fetched(Answer answer);
  bool any_fetching() const { return fetching_ > 0; }

  // Reports a lookup of the process that a casualty has doomed.
  void check_lookups(const Process& asker);
  // After the process has finalized PMIx, or closed its connection.
  void note_left(Process& process);

 private:
  struct Open {
    RankId asker;
    Protocol protocol = Protocol::pmi;
    bool polls = false;
  };
  struct HeldFetch {
    Request request;
    Time until = never;
  };

  bool try_to_serve(const Request& request);

  Roster& roster_;
  Outbox& outbox_;
  std::uint64_t tickets_ = 0;
  std::map<std::uint64_t, Open> open_;
  std::map<RankId, std::vector<HeldFetch>> held_;  // By owner.
  int fetching_ = 0;
};

}  // namespace upmi::engine
