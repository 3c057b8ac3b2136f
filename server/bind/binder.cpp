#include "server/bind/binder.hpp"

#include <sched.h>

#include <algorithm>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/bind/hwloc.hpp"
#include "server/job/errors.hpp"

namespace upmi::bind {
namespace {

Cpus inherited_cpus() {
  // The kernel refuses a mask that is smaller than its own.
  std::vector<cpu_set_t> mask(1);
  const auto bytes = [&] { return mask.size() * sizeof(cpu_set_t); };
  while (sched_getaffinity(0, bytes(), mask.data()) != 0) {
    if (errno != EINVAL || mask.size() >= 1024) throw SystemError("read the inherited CPU set");
    mask.resize(mask.size() * 2);
  }
  Cpus cpus;
  for (std::size_t cpu = 0; cpu < bytes() * 8; ++cpu) {
    if (CPU_ISSET_S(cpu, bytes(), mask.data())) cpus.push_back(static_cast<int>(cpu));
  }
  return cpus;
}

}  // namespace

const Topology& Binder::topology(bool with_gpus) {
  if (topology_ && (has_gpus_ || !with_gpus)) return *topology_;
  const auto [found, is_this_host] = discover(with_gpus);
  has_gpus_ = with_gpus;
  const bool whole = purpose_ == Purpose::preview && !is_this_host;
  return topology_.emplace(whole ? found : found.within(inherited_cpus()));
}

Plan Binder::plan(std::span<const Claim> claims, std::span<const Share> taken) {
  const auto any = [&](auto has) {
    return std::ranges::any_of(claims, [&](const Claim& claim) { return has(claim.wishes); });
  };
  if (!any([](const Wishes& each) { return each.any(); })) return {};
  const bool with_gpus = any([](const Wishes& each) { return each.gpus.count.has_value(); });
  try {
    return make_plan(topology(with_gpus), claims, taken);
  } catch (const std::runtime_error& error) {
    if (with_gpus || any([](const Wishes& each) { return each.any() && !each.cpus.if_supported; }))
      throw;
    const std::string_view why = error.what();
    return {{},
            {{"no binding", concat(why.substr(0, why.find(';')),
                                   "; so the ranks run unbound, whatever --map-by or "
                                   "a variable such as I_MPI_PIN_DOMAIN has asked")}}};
  }
}

UnitCounts Binder::unit_counts() try {
  return topology(false).counts();
} catch (const UsageError&) {
  throw;
} catch (const std::runtime_error&) {
  return {};
}

std::string Binder::describe(const Binding& binding) {
  const bool previews = purpose_ == Purpose::preview && previews_a_machine();
  return concat("cpus=",
                binding.cpus.empty()
                    ? format_cpus(previews ? topology(false).all() : inherited_cpus())
                    : binding.cpus,
                binding.gpus.empty() ? "" : " gpus=", printable(binding.gpus));
}

bool previews_a_machine() {
  return !environment_variable("HWLOC_XMLFILE").value_or("").empty() ||
         !environment_variable("HWLOC_SYNTHETIC").value_or("").empty();
}

}  // namespace upmi::bind
