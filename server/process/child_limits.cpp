#include "server/process/child_limits.hpp"

#include <algorithm>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/process/descriptor_limit.hpp"

namespace upmi::process {
namespace {

struct Resource {
  int number;
  char option;  // Of ulimit.
  int unit;
  // Its default depends on the machine, so the launcher's may be nobody's wish. Such a limit is
  // only ever raised: too little locked memory, for one, breaks InfiniBand.
  bool differs_by_machine = false;
};

constexpr Resource resources[] = {
    {RLIMIT_STACK, 's', 1024}, {RLIMIT_CORE, 'c', 1024},          {RLIMIT_NOFILE, 'n', 1},
    {RLIMIT_AS, 'v', 1024},    {RLIMIT_DATA, 'd', 1024},          {RLIMIT_FSIZE, 'f', 1024},
    {RLIMIT_CPU, 't', 1},      {RLIMIT_MEMLOCK, 'l', 1024, true}, {RLIMIT_NPROC, 'u', 1, true}};

std::vector<ChildLimit>& chosen_limits() {
  static std::vector<ChildLimit> limits = [] {
    const rlimit first = raise_descriptor_limit();
    return std::vector<ChildLimit>{{RLIMIT_NOFILE, {first.rlim_cur, first.rlim_max}}};
  }();
  return limits;
}

rlimit64 limit_for_children(int resource) {
  rlimit64 limit{};
  getrlimit64(static_cast<decltype(RLIMIT_CPU)>(resource), &limit);
  for (const ChildLimit& chosen : chosen_limits()) {
    if (chosen.resource == resource) limit = chosen.limit;
  }
  return limit;
}

std::string as_ulimit_shows(const Resource& resource, std::uint64_t value) {
  return value == RLIM64_INFINITY ? "unlimited" : concat(value / resource.unit);
}

}  // namespace

std::span<const ChildLimit> child_limits() { return chosen_limits(); }

std::vector<SoftLimit> soft_limits() {
  std::vector<SoftLimit> limits;
  for (const Resource& each : resources) {
    limits.push_back({each.number, limit_for_children(each.number).rlim_cur});
  }
  return limits;
}

std::vector<Remark> set_child_limits(std::span<const SoftLimit> wanted) {
  std::vector<Remark> remarks;
  for (const Resource& resource : resources) {
    const auto wish = std::ranges::find(wanted, resource.number, &SoftLimit::resource);
    if (wish == wanted.end()) continue;
    const rlimit64 here = limit_for_children(resource.number);
    const rlim64_t soft = std::min<rlim64_t>(wish->value, here.rlim_max);
    if (resource.differs_by_machine ? soft > here.rlim_cur : soft != here.rlim_cur) {
      chosen_limits().push_back({resource.number, {soft, here.rlim_max}});
    }
    if (soft == wish->value || resource.differs_by_machine) continue;
    remarks.push_back({concat("ulimit ", resource.option),
                       concat("ranks on ", printable(host_name()), " get ulimit -", resource.option,
                              ' ', as_ulimit_shows(resource, soft), " and not ",
                              as_ulimit_shows(resource, wish->value),
                              ", since that is the hard limit of a login there")});
  }
  return remarks;
}

}  // namespace upmi::process
