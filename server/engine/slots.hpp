// The job's slots, and which of them spawned ranks go to.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/job/spec.hpp"

namespace upmi::engine {

class Slots {
 public:
  // The job's own ranks take theirs.
  explicit Slots(const Job& job);

  // Free slots are filled first, beginning with those of the parent's host. Ranks beyond them go to
  // the least crowded hosts. Returns why not, if a program names a host that the job lacks.
  std::optional<std::string> take(const std::vector<Program>& programs, int parents_host,
                                  Placement& placement);
  void give_back(int host, int count);
  // Takes away all slots of a host. Returns whether any was in use.
  bool close(int host);

 private:
  struct Host {
    std::string label;
    std::string machine;
    int slots = 0;
    int used = 0;
    int launched = 0;  // Of those, by the job's own ranks.
  };
  struct Choice {
    int host = 0;
    int count = 0;  // As in "node1:2"; 0 if none was given.
  };

  std::optional<int> find(std::string_view name, int parents_host) const;
  std::optional<std::string> choose(std::string_view list, int parents_host,
                                    std::vector<Choice>& chosen) const;
  void place(int ranks, const std::vector<Choice>& chosen, Placement& placement);

  std::vector<Host> hosts_;
  MapBy map_by_;
};

}  // namespace upmi::engine
