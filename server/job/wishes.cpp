#include "server/job/wishes.hpp"

#include "libupmi/base/text.hpp"

namespace upmi {

std::string describe(std::int64_t count, Unit unit) {
  constexpr std::string_view names[unit_kinds] = {"hardware thread", "core",     "L1 cache",
                                                  "L2 cache",        "L3 cache", "NUMA node",
                                                  "package",         "host"};
  return concat(count, ' ', names[index_of(unit)], count == 1 ? "" : "s");
}

Wishes Wishes::for_children() const {
  if (!inherited) return {};
  if (!cpus.lists.empty()) return {.gpus = gpus};
  Wishes wishes = *this;
  if (cpus.when_full == CpuWishes::WhenFull::refuse) {
    wishes.cpus.when_full = CpuWishes::WhenFull::share;
  }
  wishes.cpus.spread.ranks_each = 1;
  return wishes;
}

}  // namespace upmi
