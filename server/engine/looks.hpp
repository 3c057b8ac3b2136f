// The judge's looks at the ranks: why it asked for each, and what it does with the sighting.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "server/engine/roster.hpp"

namespace upmi::engine {

class Looks {
 public:
  using Then = std::function<void(Sighting)>;

  Looks(const Job& job, const Roster& roster, Outbox& outbox, bool possible)
      : host_names_(job.host_labels),
        roster_(roster),
        outbox_(outbox),
        possible_(possible),
        passive_(!job.spec.rules.deadlock_timeout && !job.spec.rules.wait_timeout) {}

  bool possible() const { return possible_; }
  // For the looks that the judge begins by itself, unless the user has set a limit on MPI calls.
  bool passive() const { return passive_; }

  // Returns the look's serial. `then` gets the settled places of the whole job.
  std::uint32_t begin(Look look, Then then);
  void hear(Sighting sighting);

  struct News {
    std::string headline;
    std::vector<std::string> details;  // Each about one rank, as in Absent.
    Members awaited;
    std::function<bool()> still_holds = [] { return true; };
  };
  // Prints it with the ranks' places, once they are known.
  void announce(News news);
  // The job is ending, and its verdict will say what there is to say.
  void stop_announcing() { announcing_ = false; }

 private:
  void print(News news, Whereabouts where);
  void add_silent_ranks(Sighting& sighting, const View& view) const;

  std::vector<std::string> host_names_;
  const Roster& roster_;
  Outbox& outbox_;
  bool possible_;
  bool passive_;
  bool announcing_ = true;
  std::uint32_t serial_ = 0;
  std::map<std::uint32_t, std::pair<View, Then>> under_way_;
};

}  // namespace upmi::engine
