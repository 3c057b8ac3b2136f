#include "server/bind/gpus.hpp"

#include <algorithm>
#include <utility>

#include "libupmi/base/text.hpp"
#include "server/job/errors.hpp"

namespace upmi::bind {
namespace {

using process::Environment;
using process::look_up;
using Names = std::vector<std::string>;

struct VendorWords {
  Vendor vendor;
  const char* variable;
  const char* bus_order;  // Makes the numbers follow the bus.
};
constexpr VendorWords vendors[] = {
    {Vendor::nvidia, "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER=PCI_BUS_ID"},
    {Vendor::amd, "ROCR_VISIBLE_DEVICES", nullptr},
    {Vendor::intel, "ZE_AFFINITY_MASK", "ZE_ENABLE_PCI_ID_DEVICE_ORDER=1"}};

// As the libraries do, this stops at an entry that stands for none.
Names parse_list(std::string_view text) {
  Names names;
  for (std::string_view name : split(text, ',')) {
    name = trim(name);
    if (name.empty() || name.starts_with('-') || name == "NoDevFiles") break;
    if (std::ranges::count(names, name) == 0) names.emplace_back(name);
  }
  return names;
}

// A host with two makes has the lesser one for its display.
const VendorWords* main_vendor(const Topology& topology) {
  const auto count = [&](const VendorWords& each) {
    return std::ranges::count(topology.gpus, each.vendor, &Gpu::vendor);
  };
  return topology.gpus.empty() ? nullptr : std::ranges::max_element(vendors, {}, count);
}

// Without hardware to go by, the vendor whose list is set.
const VendorWords& listed_vendor(const Environment& environment) {
  for (const VendorWords& each : {vendors[1], vendors[0], vendors[2]}) {
    if (look_up(environment, each.variable)) return vendors[static_cast<int>(each.vendor)];
  }
  return look_up(environment, "HIP_VISIBLE_DEVICES") ? vendors[1] : vendors[0];
}

// "2", Intel's "2.1" for a tile, or the start of a UUID. Null for a name that only the driver
// knows.
const Gpu* find_gpu(const std::vector<Gpu>& gpus, std::string_view name, std::string_view origin) {
  const auto number = parse_number<std::size_t>(name.substr(0, name.find('.')));
  if (number && *number < gpus.size()) return &gpus[*number];
  // Intel's library may count tiles as devices.
  if (number && !gpus.empty() && gpus.front().vendor != Vendor::intel) {
    throw UsageError(concat(printable(origin), " names GPU ", *number,
                            ", but the last that upmi may use is ", gpus.size() - 1,
                            "; correct it, or unset it"));
  }
  const auto found =
      std::ranges::find_if(gpus, [&](const Gpu& gpu) { return gpu.uuid.starts_with(name); });
  return found == gpus.end() ? nullptr : &*found;
}

// 0 beside the CPUs, 1 in their package, 2 elsewhere.
int distance(const Topology& topology, const Cpus& cpus, const Cpus& near) {
  const CpuSet own(cpus);
  if (cpus.empty() || own.contains_any(near)) return 0;
  const CpuSet theirs(near);
  const auto has_both = [&](const Cpus& package) {
    return own.contains_any(package) && theirs.contains_any(package);
  };
  return std::ranges::any_of(topology[Unit::package], has_both) ? 1 : 2;
}

}  // namespace

VisibleGpus::VisibleGpus(const Topology& topology, const Environment& environment) {
  const VendorWords* found = main_vendor(topology);
  const VendorWords& words = found != nullptr ? *found : listed_vendor(environment);
  std::vector<Gpu> gpus = topology.gpus;
  std::erase_if(gpus, [&](const Gpu& gpu) { return gpu.vendor != words.vendor; });

  Names names;
  for (std::size_t number = 0; number < gpus.size(); ++number) names.push_back(concat(number));
  variables_ = {words.variable};
  const auto list = look_up(environment, words.variable);
  if (list) {
    names = parse_list(*list);
    origin_ = concat(words.variable, '=', *list);
  }
  // Slurm does not know the make, and gives every vendor's variable the same list.
  for (const VendorWords& other : vendors) {
    const bool alike = list && &other != &words && look_up(environment, other.variable) == list;
    if (found == nullptr && alike) variables_.emplace_back(other.variable);
  }
  // HIP chooses among the GPUs that ROCr lets through, by the first of these that is set.
  for (const char* inner : {"HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"}) {
    const auto choice = look_up(environment, inner);
    if (words.vendor != Vendor::amd || !choice || std::ranges::count(variables_, inner) > 0)
      continue;
    renumbered_.emplace_back(inner);
    if (renumbered_.size() > 1 || choice == list) continue;
    const Names outer = std::exchange(names, parse_list(*choice));
    origin_ = concat(inner, '=', *choice);
    for (std::string& name : names) {
      const std::size_t place = parse_number<std::size_t>(name).value_or(outer.size());
      if (place < outer.size()) name = outer[place];
    }
  }

  for (std::string& name : names) {
    const Gpu* gpu = find_gpu(gpus, name, origin_);
    entries_.push_back({std::move(name), gpu != nullptr ? gpu->near : topology.all()});
  }
  // CUDA's own order differs from the bus's only among different models. A list that was written
  // for that order has to keep its meaning.
  const bool mixed =
      std::ranges::any_of(gpus, [&](const Gpu& gpu) { return gpu.model != gpus[0].model; });
  if (words.bus_order != nullptr && found != nullptr && !(list && mixed) &&
      !look_up(environment, process::name_of(words.bus_order))) {
    settings_.emplace_back(words.bus_order);
  }
}

std::string VisibleGpus::describe() const {
  const std::size_t count = entries_.size();
  const std::string gpus = count == 0 ? "no GPU" : concat(count, count == 1 ? " GPU" : " GPUs");
  return origin_.empty() ? concat("upmi finds ", gpus, " that it may use")
                         : concat(printable(origin_, 200), " has ", gpus);
}

Environment VisibleGpus::showing_only(std::span<const std::string> names) const {
  std::string list;
  std::string numbers;
  for (std::size_t i = 0; i < names.size(); ++i) {
    append(list, i == 0 ? "" : ",", names[i]);
    append(numbers, i == 0 ? "" : ",", i);
  }
  Environment variables;
  for (const std::string& name : variables_) variables.push_back(concat(name, '=', list));
  for (const std::string& name : renumbered_) variables.push_back(concat(name, '=', numbers));
  return variables;
}

std::vector<std::vector<int>> choose_nearest(const Topology& topology, const VisibleGpus& gpus,
                                             int count, std::span<const Cpus> ranks,
                                             GpuLoad& load) {
  const auto& entries = gpus.entries();
  std::vector<std::vector<int>> distances;
  for (const Cpus& cpus : ranks) {
    std::vector<int>& row = distances.emplace_back();
    for (const auto& entry : entries) row.push_back(distance(topology, cpus, entry.near));
  }
  std::vector<std::vector<int>> chosen(ranks.size());
  std::int64_t wanted = std::ssize(ranks) * count;
  for (int level = 0; wanted > 0; ++level) {
    // All ranks try for the near ones first, so that none takes what is near to another.
    for (const int farthest : {0, 1, 2}) {
      for (int gpu = 0; gpu < std::ssize(entries); ++gpu) {
        int& users = load[entries[gpu].name];
        for (std::size_t rank = 0; rank < ranks.size() && users <= level; ++rank) {
          std::vector<int>& own = chosen[rank];
          if (std::ssize(own) == count || distances[rank][gpu] > farthest ||
              std::ranges::count(own, gpu) > 0)
            continue;
          own.push_back(gpu);
          ++users;
          --wanted;
        }
      }
    }
  }
  for (std::vector<int>& own : chosen) std::ranges::sort(own);
  return chosen;
}

}  // namespace upmi::bind
