#include "server/bind/plan.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "libupmi/base/text.hpp"
#include "server/bind/cpus.hpp"
#include "server/bind/gpus.hpp"
#include "server/bind/threads.hpp"
#include "server/job/errors.hpp"
#include "server/job/rank_set.hpp"

namespace upmi::bind {
namespace {

using Way = CpuWishes::Way;
using Pull = GpuWishes::Pull;

class Planner {
 public:
  Planner(const Topology& topology, std::span<const Demand> demands, std::span<const Share> taken,
          std::span<const Claim> others)
      : topology_(topology), demands_(demands), others_(others) {
    for (const Demand& demand : demands) {
      for (const int rank : demand.ranks) ranks_.push_back({&demand, rank});
    }
    plan_.shares.resize(ranks_.size());
    for (const Share& share : taken) {
      cpu_load_.add(share.cpus);
      for (const std::string& gpu : share.gpus) ++gpu_load_[gpu];
    }
    for (const Claim& claim : others) {
      claimed_cpus_.add({claim.cpus.begin(), claim.cpus.end()});
      for (const std::string& id : claim.gpus) ++claimed_gpus_[id];
    }
  }

  Plan plan() {
    for (const Group& group : groups()) {
      const Load before = cpu_load_;
      at_place(ranks_[group.front()].demand->place,
               [&] { give_cpus(topology_, wishes_of(group), group, cpu_load_); });
      for (const Demand& demand : demands_)
        at_place(demand.place, [&] { give_gpus(demand, group); });
      if (std::ranges::any_of(group, [&](int each) { return is_pulled(each); }))
        follow_gpus(group, before);
    }
    mention_far_ranks();
    mention_claimed_cpus();
    mention_claimed_gpus();
    std::vector<ThreadedRank> threaded;
    for (std::size_t i = 0; i < ranks_.size(); ++i) {
      Share& share = plan_.shares[i];
      const Demand& demand = *ranks_[i].demand;
      if (share.cpus.empty()) continue;
      process::assign(
          share.variables,
          openmp_variables(topology_, share.cpus, demand.wishes.cpus.openmp, demand.environment));
      threaded.push_back(
          {ranks_[i].rank, &share.cpus, threads_of(share.variables, demand.environment)});
      mention_shrinking(demand.wishes.cpus, share);
    }
    if (auto text = describe_crowding(threaded)) remark("threads", std::move(*text));
    return std::move(plan_);
  }

 private:
  struct Rank {
    const Demand* demand = nullptr;
    int rank = 0;
    Cpus near_its_gpus;
  };
  // Local ranks whose CPUs are chosen together.
  using Group = std::vector<int>;

  const CpuWishes& wishes_of(const Group& group) const {
    return ranks_[group.front()].demand->wishes.cpus;
  }

  // Programs in a row that have the same wishes go on where the last one stopped. Equal shares come
  // last, since they are shares of what is left.
  std::vector<Group> groups() const {
    std::vector<Group> groups;
    Group sharing;
    int next = 0;
    for (const Demand& demand : demands_) {
      const bool shares = demand.wishes.cpus.way == Way::equal_shares && !demand.wishes.cpus.within;
      if (!shares && (groups.empty() || wishes_of(groups.back()) != demand.wishes.cpus))
        groups.emplace_back();
      for (std::size_t i = 0; i < demand.ranks.size(); ++i)
        (shares ? sharing : groups.back()).push_back(next++);
    }
    if (!sharing.empty()) groups.push_back(std::move(sharing));
    return groups;
  }

  void give_cpus(const Topology& room, const CpuWishes& wishes, const Group& group, Load& load) {
    std::vector<LocalRank> ranks;
    for (const int each : group) ranks.push_back({ranks_[each].rank, each});
    std::vector<Cpus> chosen = choose_cpus(room, wishes, ranks, load, claimed_cpus_);
    for (std::size_t i = 0; i < group.size(); ++i)
      plan_.shares[group[i]].cpus = std::move(chosen[i]);
  }

  void give_gpus(const Demand& demand, Group group) {
    const GpuWishes& wishes = demand.wishes.gpus;
    std::erase_if(group, [&](int each) { return ranks_[each].demand != &demand; });
    if (!wishes.count || group.empty()) return;
    const VisibleGpus visible(topology_, demand.environment);
    const std::vector<std::vector<int>> chosen = choose_gpus(visible, wishes, *wishes.count, group);
    int most_users = 0;
    for (std::size_t i = 0; i < group.size(); ++i) {
      Share& share = plan_.shares[group[i]];
      Cpus near;
      for (const int gpu : chosen[i]) {
        const VisibleGpus::Entry& entry = visible.entries()[gpu];
        share.gpus.push_back(entry.name);
        share.gpu_ids.insert(share.gpu_ids.end(), entry.ids.begin(), entry.ids.end());
        near.insert(near.end(), entry.near.begin(), entry.near.end());
        most_users = std::max(most_users, gpu_load_[entry.name]);
      }
      ranks_[group[i]].near_its_gpus = CpuSet(near).among(topology_.all());
      share.sees_only_those = wishes.hides_others;
      share.variables = visible.settings();
      if (wishes.hides_others) process::assign(share.variables, visible.showing_only(share.gpus));
    }
    if (most_users > 1) {
      remark("shared GPUs", concat(visible.describe(), ", so up to ", most_users,
                                   " ranks share each; start fewer ranks to give each its own"));
    }
  }

  std::vector<std::vector<int>> choose_gpus(const VisibleGpus& visible, const GpuWishes& wishes,
                                            int count, const Group& group) {
    const auto& entries = visible.entries();
    if (count > std::ssize(entries)) {
      throw UsageError(concat(
          "cannot give each rank ", count, count == 1 ? " GPU: " : " GPUs: ", visible.describe(),
          entries.empty()
              ? "; --gpus-per-rank and --near-gpus need GPUs that are "
                "installed in the host, or listed in a variable such as CUDA_VISIBLE_DEVICES"
              : "; ask for fewer"));
    }
    std::vector<int> claims;
    for (const VisibleGpus::Entry& entry : entries) {
      int& most = claims.emplace_back();
      for (const std::string& id : entry.ids) most = std::max(most, claimed_gpus_[id]);
    }
    if (!wishes.by_local_rank) {
      std::vector<Cpus> cpus;
      for (const int each : group) cpus.push_back(plan_.shares[each].cpus);
      auto chosen = choose_nearest(topology_, visible, count, cpus, claims, gpu_load_);
      if (wishes.pull != Pull::never && count > 0) order_for_moving(chosen, entries, cpus);
      return chosen;
    }
    // A program that sees all GPUs chooses for itself, whatever other launches have.
    std::vector<int> order(entries.size());
    std::iota(order.begin(), order.end(), 0);
    if (wishes.hides_others)
      std::ranges::stable_sort(order, {}, [&](int gpu) { return claims[gpu]; });
    std::vector<std::vector<int>> chosen;
    for (const std::size_t local_rank : group) {
      std::vector<int>& own = chosen.emplace_back();
      for (int i = 0; i < count; ++i) {
        own.push_back(order[(local_rank * count + i) % order.size()]);
        ++gpu_load_[entries[own.back()].name];
      }
    }
    return chosen;
  }

  // Ranks that will follow their GPUs take them in the host's order, and so stay side by side.
  void order_for_moving(std::vector<std::vector<int>>& chosen,
                        const std::vector<VisibleGpus::Entry>& gpus,
                        const std::vector<Cpus>& cpus) const {
    bool any_far = false;
    for (std::size_t i = 0; i < chosen.size(); ++i) {
      const auto is_near = [&](int gpu) { return CpuSet(gpus[gpu].near).contains_any(cpus[i]); };
      any_far |= !cpus[i].empty() && std::ranges::none_of(chosen[i], is_near);
    }
    if (!any_far) return;
    std::ranges::sort(chosen, {}, [&](const std::vector<int>& own) {
      return std::pair(std::ranges::find_first_of(topology_.all(), gpus[own.front()].near), own);
    });
  }

  bool is_pulled(int local_rank) const {
    const Rank& rank = ranks_[local_rank];
    const Cpus& cpus = plan_.shares[local_rank].cpus;
    const Pull pull = rank.demand->wishes.gpus.pull;
    if (pull == Pull::never || cpus.empty() || rank.near_its_gpus.empty()) return false;
    const CpuSet near(rank.near_its_gpus);
    return pull == Pull::if_none_is_near ? !near.contains_any(cpus) : !near.contains_all(cpus);
  }

  // The GPUs were chosen for the CPUs, and some are far all the same. So the GPUs stay, and the
  // ranks of each neighbourhood share out its CPUs. Those that do not fit there try further out.
  void follow_gpus(const Group& group, Load load) {
    const std::vector<Share> before = plan_.shares;
    const bool avoids_claims = !has_claimed_cpus(group);
    Group left = group;
    for (const Unit reach : {Unit::hwthread, Unit::numa, Unit::package, Unit::host}) {
      for (auto& [key, members] : neighbourhoods(std::exchange(left, {}), reach)) {
        while (!members.empty() &&
               !try_to_give_cpus(topology_.within(key.second), members, load, avoids_claims)) {
          left.push_back(members.back());
          members.pop_back();
        }
      }
      std::ranges::sort(left);
    }
    if (left.empty()) {
      cpu_load_ = std::move(load);
    } else {
      plan_.shares = before;
    }
  }

  // Groups ranks by the CPUs near their GPUs, with the smallest set of CPUs first. A rank without a
  // GPU joins the group whose CPUs it already has.
  std::map<std::pair<std::size_t, Cpus>, Group> neighbourhoods(const Group& group,
                                                               Unit reach) const {
    std::map<std::pair<std::size_t, Cpus>, Group> found;
    for (const int each : group) {
      const Cpus near = topology_.widen(ranks_[each].near_its_gpus, reach);
      if (!near.empty()) found[{near.size(), near}].push_back(each);
    }
    for (const int each : group) {
      if (!topology_.widen(ranks_[each].near_its_gpus, reach).empty()) continue;
      const Cpus& cpus = plan_.shares[each].cpus;
      const auto home = std::ranges::find_if(
          found, [&](const auto& entry) { return CpuSet(entry.first.second).contains_any(cpus); });
      Group& members = home != found.end() ? home->second : found[{cpus.size(), cpus}];
      members.insert(std::ranges::upper_bound(members, each), each);
    }
    return found;
  }

  // Being near is not worth sharing a core while others are idle.
  bool try_to_give_cpus(const Topology& room, const Group& group, Load& load,
                        bool avoids_claims) try {
    CpuWishes wishes = wishes_of(group);
    const auto is_crowded = [](const Topology& where, std::size_t ranks) {
      return ranks > where[Unit::core].size();
    };
    if (wishes.way == Way::equal_shares && is_crowded(room, group.size()) &&
        !is_crowded(topology_, ranks_.size()))
      return false;
    if (wishes.when_full == CpuWishes::WhenFull::share && wishes.unit <= Unit::core)
      wishes.when_full = CpuWishes::WhenFull::refuse;
    const std::vector<Share> before = plan_.shares;
    Load tried = load;
    give_cpus(room, wishes, group, tried);
    if (avoids_claims && has_claimed_cpus(group)) {
      plan_.shares = before;
      return false;
    }
    load = std::move(tried);
    return true;
  } catch (const UsageError&) {
    return false;
  }

  bool has_claimed_cpus(const Group& group) const {
    return std::ranges::any_of(
        group, [&](int each) { return claimed_cpus_.of(plan_.shares[each].cpus) > 0; });
  }

  void mention_claimed_cpus() {
    Claim own;
    own.add(plan_.shares);
    for (const Claim& other : others_) {
      Cpus common;
      std::ranges::set_intersection(own.cpus, other.cpus, std::back_inserter(common));
      if (common.empty()) continue;
      remark("claimed CPUs",
             concat("this job shares ", common.size() == 1 ? "CPU " : "CPUs ", format_cpus(common),
                    " with another launch (process ", other.pid,
                    "); run one at a time, or give each fewer cores with --cpus-per-rank, or other "
                    "CPUs"));
    }
  }

  void mention_claimed_gpus() {
    for (const Claim& other : others_) {
      RankSet sharing;
      for (std::size_t i = 0; i < ranks_.size(); ++i) {
        const auto is_claimed = [&](const std::string& id) { return other.gpus.contains(id); };
        if (std::ranges::any_of(plan_.shares[i].gpu_ids, is_claimed)) sharing.add(ranks_[i].rank);
      }
      if (sharing.empty()) continue;
      remark("claimed GPUs",
             concat("this job shares the GPUs of ", sharing.describe(),
                    " with another launch (process ", other.pid,
                    "); run one at a time, or give each its own list in a variable such as "
                    "CUDA_VISIBLE_DEVICES"));
    }
  }

  void mention_far_ranks() {
    RankSet far;
    for (std::size_t i = 0; i < ranks_.size(); ++i) {
      const Cpus& cpus = plan_.shares[i].cpus;
      const Cpus near = topology_.widen(ranks_[i].near_its_gpus, Unit::numa);
      if (!cpus.empty() && !near.empty() && !CpuSet(near).contains_any(cpus))
        far.add(ranks_[i].rank);
    }
    if (far.empty()) return;
    remark("far GPUs",
           concat("the GPUs of ", far.describe(), " are in another NUMA node than the cores; ",
                  "ask for fewer cores, or leave their choice to --bind-to auto"));
  }

  // Slurm counts hardware threads, so half as many cores may be all that was asked for.
  void mention_shrinking(const CpuWishes& wishes, const Share& share) {
    if (wishes.when_full != CpuWishes::WhenFull::shrink || std::ssize(share.cpus) >= wishes.count)
      return;
    remark("fewer CPUs",
           concat("there are CPUs for only ", share.cpus.size(), " to a rank, and not the ",
                  wishes.count, " of Slurm's --cpus-per-task; say how many with --cpus-per-rank"));
  }

  void remark(std::string topic, std::string text) {
    if (std::ranges::count(plan_.remarks, topic, &Remark::topic) > 0) return;
    plan_.remarks.push_back({std::move(topic), std::move(text)});
  }

  const Topology& topology_;
  std::span<const Demand> demands_;
  std::span<const Claim> others_;
  std::vector<Rank> ranks_;
  Load cpu_load_;
  GpuLoad gpu_load_;
  // How many other launches have each CPU, and each GPU by its id.
  Load claimed_cpus_;
  std::map<std::string, int> claimed_gpus_;
  Plan plan_;
};

}  // namespace

Binding Share::binding() const {
  Binding binding{format_cpus(cpus)};
  for (const std::string& gpu : gpus) {
    if (sees_only_those) append(binding.gpus, binding.gpus.empty() ? "" : ",", gpu);
  }
  return binding;
}

void Claim::add(std::span<const Share> shares) {
  for (const Share& share : shares) {
    cpus.insert(share.cpus.begin(), share.cpus.end());
    gpus.insert(share.gpu_ids.begin(), share.gpu_ids.end());
  }
}

Plan make_plan(const Topology& topology, std::span<const Demand> demands,
               std::span<const Share> taken, std::span<const Claim> others) {
  return Planner(topology, demands, taken, others).plan();
}

}  // namespace upmi::bind
