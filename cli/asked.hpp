// What options have said of one program's CPUs and GPUs. They may come in any order, and mean
// something only together.
#pragma once

#include <optional>

#include "server/job/wishes.hpp"

namespace upmi::cli {

struct Asked {
  std::optional<CpuWishes> bound;  // By --bind-to, a rank file or a variable.
  std::optional<int> cpus;
  std::optional<int> gpus;
  bool binds_for_gpus = false;
  bool near_gpus = false;

  // Only other launchers' spellings set the rest.
  bool mapped = false;  // There was a --map-by.
  std::optional<Spread> spread;
  std::optional<Unit> implied_unit;  // Ranks are bound to it if nothing else is said.
  std::optional<Unit> rank_by;
  std::optional<CpuList> within;
  bool one_each = false;  // Each rank gets one of the CPUs of `within`.
  bool counts_hwthreads = false;
  bool may_share = false;
  bool if_supported = false;
  bool gpus_in_order = false;
  bool inherited = true;

  Unit cpu() const { return counts_hwthreads ? Unit::hwthread : Unit::core; }
  bool is_unbound() const { return bound && bound->way == CpuWishes::Way::unbound; }
  bool asks_for_binding() const { return bound || cpus || binds_for_gpus || within; }
};

// The wishes of --bind-to auto.
CpuWishes automatic_binding();
CpuWishes binding_to(Unit unit, int count = 1);

// `slurm_cpus` is the job's --cpus-per-task.
Wishes to_wishes(const Asked& asked, std::optional<int> slurm_cpus);

}  // namespace upmi::cli
