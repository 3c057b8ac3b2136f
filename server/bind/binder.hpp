// Makes plans for the host that this process runs on.
#pragma once

#include <optional>

#include "server/bind/plan.hpp"

namespace upmi::bind {

// hwloc is loaded only if some rank has wishes.
class Binder {
 public:
  enum class Purpose : std::uint8_t {
    launch,
    preview,  // A machine that hwloc's variables describe counts whole, whatever CPUs we have.
  };

  explicit Binder(Purpose purpose = Purpose::launch) : purpose_(purpose) {}

  // Without any wishes, the plan has no shares. Throws std::runtime_error, which says what to do.
  Plan plan(std::span<const Claim> claims, std::span<const Share> taken);

  // Empty if hwloc cannot be had.
  UnitCounts unit_counts();

  // "cpus=0-3,64-67 gpus=4". An unbound rank has all CPUs.
  std::string describe(const Binding& binding);

 private:
  const Topology& topology(bool with_gpus);

  Purpose purpose_;
  std::optional<Topology> topology_;
  bool has_gpus_ = false;
};

// Whether HWLOC_XMLFILE or HWLOC_SYNTHETIC is set.
bool previews_a_machine();

}  // namespace upmi::bind
