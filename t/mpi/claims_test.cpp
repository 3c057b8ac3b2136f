// Plans beside another launch, on a machine larger than the one that runs the tests.
#include <algorithm>
#include <numeric>

#include "libupmi/base/text.hpp"
#include "server/bind/plan.hpp"
#include "t/support/catch.hpp"

namespace {

using upmi::CpuWishes;
using upmi::Spread;
using upmi::Unit;
using upmi::Wishes;

// 2 packages of 2 NUMA nodes of 2 cores of 2 CPUs, numbered in order. Each package has a GPU.
upmi::bind::Topology sixteen_cpus() {
  constexpr int sizes[upmi::unit_kinds] = {1, 2, 2, 2, 8, 4, 8, 16};
  upmi::bind::Topology topology;
  for (std::size_t kind = 0; kind < upmi::unit_kinds; ++kind) {
    for (int first = 0; first < 16; first += sizes[kind]) {
      upmi::bind::Cpus& unit = topology.units[kind].emplace_back(sizes[kind]);
      std::iota(unit.begin(), unit.end(), first);
    }
  }
  for (const upmi::bind::Cpus& package : topology[Unit::package])
    topology.gpus.push_back({.near = package, .id = upmi::concat("beside ", package[0])});
  return topology;
}

// Each rank's CPUs and GPUs, and then the topics of the remarks.
std::string plan_beside(const upmi::bind::Claim& other, int ranks, const Wishes& wishes) {
  const upmi::process::Environment environment;
  upmi::bind::Demand demand{wishes, environment, std::vector<int>(ranks)};
  std::iota(demand.ranks.begin(), demand.ranks.end(), 0);
  const upmi::bind::Plan plan = make_plan(sixteen_cpus(), {&demand, 1}, {}, {&other, 1});
  std::string text;
  for (const upmi::bind::Share& share : plan.shares) {
    const upmi::Binding binding = share.binding();
    upmi::append(text, text.empty() ? "" : " ", binding.cpus, binding.gpus.empty() ? "" : "/",
                 binding.gpus);
  }
  for (const upmi::Remark& remark : plan.remarks) upmi::append(text, "; ", remark.topic);
  return text;
}

upmi::bind::Claim cpus_below(int end) {
  upmi::bind::Claim claim;
  for (int cpu = 0; cpu < end; ++cpu) claim.cpus.insert(cpu);
  return claim;
}

Wishes one_each(Unit unit, Spread spread = {}) {
  return {{.way = CpuWishes::Way::units, .unit = unit, .spread = spread}};
}

}  // namespace

TEST_CASE("a core that another launch has a thread of is taken last") {
  CHECK(plan_beside(cpus_below(1), 2, one_each(Unit::hwthread)) == "2 3");
  CHECK(plan_beside(cpus_below(1), 1, one_each(Unit::numa)) == "4-7");
  CHECK(plan_beside(cpus_below(15), 1, one_each(Unit::hwthread)) == "15");
}

TEST_CASE("equal shares are shares of the cores that other launches leave") {
  const Wishes automatic{{.way = CpuWishes::Way::equal_shares}};
  CHECK(plan_beside(cpus_below(7), 2, automatic) == "8-11 12-15");
  CHECK(plan_beside(cpus_below(15), 2, automatic) == "0-7 8-15; claimed CPUs");
}

TEST_CASE("upmi's own spread gives way to a claim, and the user's stands") {
  const Spread bunched{.over = Unit::numa, .style = Spread::Style::bunched};
  CHECK(plan_beside(cpus_below(8), 2, one_each(Unit::core, bunched)) == "8-9 12-13");
  const Wishes by_package = one_each(Unit::core, {.over = Unit::package});
  CHECK(plan_beside(cpus_below(2), 2, by_package) == "2-3 8-9");
  CHECK(plan_beside(cpus_below(8), 1, by_package) == "8-9");
  CHECK(plan_beside(cpus_below(8), 2, by_package) == "0-1 8-9; claimed CPUs");
}

TEST_CASE("a claim neither shrinks a job nor puts two of its ranks on one core") {
  Wishes wishes = one_each(Unit::core);
  wishes.cpus.count = 2;
  for (const auto when_full :
       {CpuWishes::WhenFull::share, CpuWishes::WhenFull::refuse, CpuWishes::WhenFull::shrink}) {
    wishes.cpus.when_full = when_full;
    CHECK(plan_beside(cpus_below(12), 2, wishes) == "12-15 0-3; claimed CPUs");
  }
}

TEST_CASE("a rank follows the GPU that is free, unless the cores beside that GPU are claimed") {
  Wishes wishes = one_each(Unit::core);
  wishes.gpus = {.count = 1, .pull = upmi::GpuWishes::Pull::if_none_is_near};
  CHECK(plan_beside({.cpus = {0, 1}, .gpus = {"beside 0"}}, 1, wishes) == "8-9/1");
  upmi::bind::Claim first_package = cpus_below(8);
  first_package.gpus = {"beside 8"};
  CHECK(plan_beside(first_package, 1, wishes) == "8-9/0; far GPUs");
}
