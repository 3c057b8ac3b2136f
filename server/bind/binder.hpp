// Makes plans for the host that this process runs on.
#pragma once

#include <optional>

#include "server/bind/claims.hpp"
#include "server/bind/plan.hpp"

namespace upmi::bind {

// hwloc is loaded only if some rank has wishes.
class Binder {
 public:
  enum class Purpose : std::uint8_t {
    launch,   // Avoids what the user's other launches have claimed, and claims what it takes.
    preview,  // Avoids the same claims, and takes nothing.
    // Ignores claims. If hwloc's variables describe a machine, all of its CPUs count as usable.
    preview_elsewhere,
  };

  explicit Binder(Purpose purpose = Purpose::launch) : purpose_(purpose) {}

  // Without any wishes, the plan has no shares. Throws std::runtime_error, which says what to do.
  Plan plan(std::span<const Demand> demands, std::span<const Share> taken);

  // Empty if hwloc cannot be had.
  UnitCounts unit_counts();

  // "cpus=0-3,64-67 gpus=4". An unbound rank has all CPUs.
  std::string describe(const Binding& binding);

 private:
  const Topology& topology(bool with_gpus);
  Plan plan_around_claims(const Topology& host, std::span<const Demand> demands,
                          std::span<const Share> taken);

  Purpose purpose_;
  std::optional<Topology> topology_;
  bool has_gpus_ = false;
  std::optional<OwnClaim> claim_;
  std::vector<Claim> previewed_;  // Hosts that run on one machine avoid each other too.
};

// Whether HWLOC_XMLFILE or HWLOC_SYNTHETIC is set.
bool previews_a_machine();

}  // namespace upmi::bind
