// A host's CPUs and GPUs, as plain data.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "server/job/wishes.hpp"

namespace upmi::bind {

// The system's numbers, in the order in which the CPUs lie side by side.
using Cpus = std::vector<int>;

enum class Vendor : std::uint8_t { nvidia, amd, intel };

// A card, or a partition of an AMD card.
struct Gpu {
  enum class Kind : std::uint8_t {
    compute,     // Its PCI class says that it drives no display.
    graphics,    // A card with display outputs.
    integrated,  // The display adapter of a processor.
  };

  Vendor vendor = Vendor::nvidia;
  std::string uuid;  // If it is known.
  int model = 0;
  Cpus near;
  std::string id;  // The same for every process of the host: the PCI address, and the partition.
  Kind kind = Kind::compute;
  int tiles = 1;  // Only Intel's cards have several.
};

struct Topology {
  // By index_of(Unit), each in order. Units of one kind do not overlap, and none is empty.
  std::array<std::vector<Cpus>, unit_kinds> units;
  std::vector<Gpu> gpus;  // Those of one vendor are in the order of that vendor's numbers.

  const std::vector<Cpus>& operator[](Unit unit) const { return units[index_of(unit)]; }
  const Cpus& all() const;
  UnitCounts counts() const;
  // All CPUs of the units that hold any of these.
  Cpus widen(const Cpus& cpus, Unit unit) const;
  // The same host with only those CPUs.
  Topology within(const Cpus& cpus) const;
};

// Answers "is this CPU one of them?" quickly.
class CpuSet {
 public:
  explicit CpuSet(const Cpus& cpus);

  bool contains(int cpu) const { return cpu < std::ssize(members_) && members_[cpu]; }
  bool contains_any(const Cpus& cpus) const;
  bool contains_all(const Cpus& cpus) const;
  Cpus among(const Cpus& cpus) const;

 private:
  std::vector<bool> members_;
};

// "0-3,64-67".
std::string format_cpus(const Cpus& cpus);

}  // namespace upmi::bind
