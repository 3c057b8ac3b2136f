#include "cli/asked.hpp"

#include <utility>

#include "server/job/errors.hpp"

namespace upmi::cli {
namespace {

using Way = CpuWishes::Way;
using WhenFull = CpuWishes::WhenFull;

// The options are tested in order of precedence.
CpuWishes choose_way(const Asked& asked) {
  if (asked.bound) return *asked.bound;
  if (asked.cpus) {
    CpuWishes wishes = binding_to(asked.cpu());
    // A rank that straddles two NUMA nodes is near no GPU.
    if (asked.binds_for_gpus) wishes.spread = {.over = Unit::numa, .style = Spread::Style::packed};
    return wishes;
  }
  if (asked.within) return binding_to(asked.one_each ? asked.cpu() : Unit::host);
  if (asked.implied_unit) {
    return {.way = Way::units,
            .unit = *asked.implied_unit,
            .when_full = WhenFull::unbind,
            .if_supported = true};
  }
  return asked.binds_for_gpus ? automatic_binding() : CpuWishes{};
}

void give_cpus(CpuWishes& wishes, Unit cpu, int count, WhenFull when_full) {
  if (wishes.way == Way::equal_shares) {
    wishes.way = Way::units;
    wishes.spread = {.over = Unit::numa, .style = Spread::Style::bunched};
  }
  if (wishes.unit > cpu) wishes.widen_to = std::exchange(wishes.unit, cpu);
  // A rank with several cores cannot be spread over single cores.
  if (wishes.spread.over <= Unit::core) wishes.spread = {};
  wishes.count = count;
  wishes.when_full = when_full;
}

GpuWishes gpu_wishes(const Asked& asked, const CpuWishes& cpus) {
  using Pull = GpuWishes::Pull;
  const bool placed_by_user = !cpus.lists.empty() || asked.within;
  if (asked.near_gpus) {
    return {asked.gpus.value_or(1), true, false,
            placed_by_user ? Pull::never : Pull::unless_all_are_near};
  }
  const bool stays = placed_by_user || asked.spread || asked.gpus_in_order;
  return {asked.gpus, asked.gpus_in_order, true, stays ? Pull::never : Pull::if_none_is_near};
}

}  // namespace

CpuWishes automatic_binding() {
  return {.way = Way::equal_shares, .openmp = CpuWishes::OpenMp::threads_and_places};
}

CpuWishes binding_to(Unit unit, int count) {
  return {.way = Way::units, .unit = unit, .count = count};
}

Wishes to_wishes(const Asked& asked, std::optional<int> slurm_cpus) {
  CpuWishes cpus = choose_way(asked);
  if ((asked.cpus || asked.within) && !cpus.lists.empty()) {
    throw UsageError("each rank's CPUs are listed already, so leave out -c, PE= and --cpu-set");
  }
  if (cpus.way == Way::units && asked.spread) cpus.spread = *asked.spread;
  if (cpus.way == Way::units || cpus.way == Way::equal_shares) {
    const bool takes_slurms_count = cpus.way == Way::equal_shares ||
                                    (cpus.unit <= Unit::core && cpus.count == 1 && slurm_cpus > 1);
    if (asked.cpus) {
      give_cpus(cpus, asked.cpu(), *asked.cpus,
                asked.may_share ? WhenFull::share : WhenFull::refuse);
    } else if (slurm_cpus && takes_slurms_count && !asked.within) {
      // The job may run other numbers of ranks than it asked Slurm for.
      give_cpus(cpus, asked.cpu(), *slurm_cpus, WhenFull::shrink);
    }
    if (asked.rank_by) cpus.rank_by = asked.rank_by;
    cpus.within = asked.within;
    if (cpus.within) cpus.within->unit = asked.cpu();
  }
  if (asked.may_share && cpus.when_full == WhenFull::refuse) cpus.when_full = WhenFull::share;
  cpus.if_supported |= asked.if_supported;
  return {cpus, gpu_wishes(asked, cpus), asked.inherited};
}

}  // namespace upmi::cli
