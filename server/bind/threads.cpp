#include "server/bind/threads.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "libupmi/base/text.hpp"
#include "server/job/rank_set.hpp"

namespace upmi::bind {

using process::Environment;

namespace {

// MKL and OpenBLAS follow OpenMP's variable unless their own is set.
constexpr std::string_view thread_variables[] = {"OMP_NUM_THREADS", "MKL_NUM_THREADS",
                                                 "OPENBLAS_NUM_THREADS"};

// OpenMP takes a number for each level of nesting.
std::optional<int> parse_thread_count(std::string_view value) {
  return parse_number<int>(trim(take_until(value, ',')));
}

bool turns_binding_off(const Environment& chosen) {
  return starts_with_any(process::look_up(chosen, "OMP_PROC_BIND").value_or(""), {"f", "F"});
}

bool has_any(const Environment& chosen, std::initializer_list<std::string_view> names) {
  return std::ranges::any_of(names, [&](std::string_view name) {
    return !process::look_up(chosen, name).value_or("").empty();
  });
}

bool names_places(const Environment& chosen) {
  return has_any(chosen, {"OMP_PLACES", "KMP_AFFINITY", "GOMP_CPU_AFFINITY"});
}

}  // namespace

Environment openmp_variables(const Topology& topology, const Cpus& cpus, CpuWishes::OpenMp wanted,
                             const Environment& chosen) {
  if (wanted == CpuWishes::OpenMp::untold) return {};
  const CpuSet own(cpus);
  const auto cores = std::ranges::count_if(
      topology[Unit::core], [&](const Cpus& core) { return own.contains_any(core); });
  Environment variables;
  if (!has_any(chosen, {"OMP_NUM_THREADS"})) variables.push_back(concat("OMP_NUM_THREADS=", cores));
  // Places switch binding on, and the runtimes complain if they are told in two ways.
  const bool user_places = names_places(chosen) || turns_binding_off(chosen);
  if (wanted == CpuWishes::OpenMp::threads_and_places && !user_places) {
    variables.emplace_back("OMP_PLACES=cores");
  }
  return variables;
}

bool openmp_binds(const Environment& chosen) {
  return !turns_binding_off(chosen) && (names_places(chosen) || has_any(chosen, {"OMP_PROC_BIND"}));
}

int threads_of(const Environment& ours, const Environment& chosen) {
  int most = 1;
  for (const std::string_view name : thread_variables) {
    const std::string_view value =
        process::look_up(ours, name).value_or(process::look_up(chosen, name).value_or(""));
    most = std::max(most, parse_thread_count(value).value_or(1));
  }
  return most;
}

std::string settings_for_threads(int threads, const Environment& chosen) {
  std::string settings;
  for (const std::string_view name : thread_variables) {
    const auto count = parse_thread_count(process::look_up(chosen, name).value_or(""));
    if (count ? *count > threads : name == thread_variables[0])
      append(settings, settings.empty() ? "" : " ", name, '=', threads);
  }
  return settings;
}

std::optional<std::string> describe_crowding(std::span<const ThreadedRank> ranks) {
  // A rank's threads are taken to spread evenly over its CPUs.
  std::map<int, double> threads_on;
  for (const ThreadedRank& each : ranks) {
    for (const int cpu : *each.cpus)
      threads_on[cpu] += each.threads / static_cast<double>(each.cpus->size());
  }
  const auto crowded =
      std::ranges::find_if(threads_on, [](const auto& each) { return each.second > 1.001; });
  if (crowded == threads_on.end()) return std::nullopt;

  RankSet names;
  std::set<int> cpus;
  std::int64_t threads = 0;
  for (const ThreadedRank& each : ranks) {
    if (std::ranges::count(*each.cpus, crowded->first) == 0) continue;
    names.add(each.rank);
    cpus.insert(each.cpus->begin(), each.cpus->end());
    threads += each.threads;
  }
  return concat(
      names.describe(), " will run ", threads, " threads on ", cpus.size(),
      cpus.size() == 1 ? " CPU; " : " CPUs; ",
      threads == names.size()
          ? "start fewer ranks, or use --bind-to none"
          : "lower OMP_NUM_THREADS, or give each rank more cores (see upmi-placement(7))");
}

}  // namespace upmi::bind
