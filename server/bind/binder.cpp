#include "server/bind/binder.hpp"

#include <unistd.h>

#include <algorithm>

#include "libupmi/base/launch.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/bind/hwloc.hpp"
#include "server/job/errors.hpp"
#include "server/process/affinity.hpp"

namespace upmi::bind {
namespace {

Cpus inherited_cpus() {
  Cpus cpus = process::allowed_cpus();
  if (cpus.empty()) throw SystemError("read the inherited CPU set");
  return cpus;
}

Remark unknown_claims(std::string_view why) {
  return {"unknown claims",
          concat(why, "; so this job may share cores and GPUs with your other launches")};
}

}  // namespace

const Topology& Binder::topology(bool with_gpus) {
  if (topology_ && (has_gpus_ || !with_gpus)) return *topology_;
  const auto [found, is_this_host] = discover(with_gpus);
  has_gpus_ = with_gpus;
  const bool whole = purpose_ != Purpose::launch && !is_this_host;
  return topology_.emplace(whole ? found : found.within(inherited_cpus()));
}

Plan Binder::plan(std::span<const Demand> demands, std::span<const Share> taken) {
  const auto any = [&](auto has) {
    return std::ranges::any_of(demands, [&](const Demand& demand) { return has(demand.wishes); });
  };
  if (!any([](const Wishes& each) { return each.any(); })) return {};
  const bool with_gpus = any([](const Wishes& each) { return each.gpus.count.has_value(); });
  try {
    const Topology& host = topology(with_gpus);
    const bool takes_some = any([](const Wishes& each) {
      return each.cpus.way != CpuWishes::Way::unbound || each.gpus.count > 0;
    });
    if (!takes_some || purpose_ == Purpose::preview_elsewhere)
      return make_plan(host, demands, taken, {});
    return plan_around_claims(host, demands, taken);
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

Plan Binder::plan_around_claims(const Topology& host, std::span<const Demand> demands,
                                std::span<const Share> taken) try {
  if (purpose_ == Purpose::preview) {
    std::vector<Claim> others = read_other_claims();
    others.insert(others.end(), previewed_.begin(), previewed_.end());
    Plan plan = make_plan(host, demands, taken, others);
    previewed_.emplace_back(Claim{getpid()}).add(plan.shares);
    return plan;
  }
  if (!claim_) claim_.emplace();
  const OwnClaim::Turn turn = claim_->take_turn();
  Plan plan = make_plan(host, demands, taken, read_other_claims());
  Claim claim;
  claim.add(taken);
  claim.add(plan.shares);
  claim_->replace(claim);
  if (turn.timed_out) {
    plan.remarks.push_back(unknown_claims("another launch has stopped while choosing its cores"));
  }
  return plan;
} catch (const SystemError& error) {
  Plan plan = make_plan(host, demands, taken, {});
  plan.remarks.push_back(unknown_claims(error.what()));
  return plan;
}

UnitCounts Binder::unit_counts() try {
  return topology(false).counts();
} catch (const UsageError&) {
  throw;
} catch (const std::runtime_error&) {
  return {};
}

std::string Binder::describe(const Binding& binding) {
  const bool previews = purpose_ != Purpose::launch && previews_a_machine();
  return concat("cpus=",
                binding.cpus.empty()
                    ? format_cpus(previews ? topology(false).all() : inherited_cpus())
                    : binding.cpus,
                binding.gpus.empty() ? "" : " gpus=", printable(binding.gpus));
}

bool previews_a_machine() { return first_set({"HWLOC_XMLFILE", "HWLOC_SYNTHETIC"}) != nullptr; }

}  // namespace upmi::bind
