#include "server/bind/topology.hpp"

#include <algorithm>

#include "server/job/rank_set.hpp"

namespace upmi::bind {

const Cpus& Topology::all() const {
  static const Cpus none;
  return (*this)[Unit::host].empty() ? none : (*this)[Unit::host].front();
}

UnitCounts Topology::counts() const {
  UnitCounts counts;
  for (const std::vector<Cpus>& kind : units) counts.push_back(static_cast<int>(kind.size()));
  return counts;
}

Cpus Topology::widen(const Cpus& cpus, Unit unit) const {
  const CpuSet own(cpus);
  Cpus wider;
  for (const Cpus& each : (*this)[unit]) {
    if (own.contains_any(each)) wider.insert(wider.end(), each.begin(), each.end());
  }
  return wider;
}

Topology Topology::within(const Cpus& cpus) const {
  const CpuSet kept(cpus);
  Topology part{{}, gpus};
  for (std::size_t kind = 0; kind < unit_kinds; ++kind) {
    for (const Cpus& unit : units[kind]) {
      if (kept.contains_any(unit)) part.units[kind].push_back(kept.among(unit));
    }
  }
  return part;
}

CpuSet::CpuSet(const Cpus& cpus) : members_(cpus.empty() ? 0 : std::ranges::max(cpus) + 1) {
  for (const int cpu : cpus) members_[cpu] = true;
}

bool CpuSet::contains_any(const Cpus& cpus) const {
  return std::ranges::any_of(cpus, [&](int cpu) { return contains(cpu); });
}

bool CpuSet::contains_all(const Cpus& cpus) const {
  return std::ranges::all_of(cpus, [&](int cpu) { return contains(cpu); });
}

Cpus CpuSet::among(const Cpus& cpus) const {
  Cpus common = cpus;
  std::erase_if(common, [&](int cpu) { return !contains(cpu); });
  return common;
}

std::string format_cpus(const Cpus& cpus) {
  Cpus sorted = cpus;
  std::ranges::sort(sorted);
  RankSet numbers;
  for (const int cpu : sorted) numbers.add(cpu);
  return numbers.list();
}

}  // namespace upmi::bind
