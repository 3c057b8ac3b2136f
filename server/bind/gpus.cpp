#include "server/bind/gpus.hpp"

#include <algorithm>
#include <set>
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

// As the vendors' libraries do, this stops at an entry that stands for no GPU.
Names parse_list(std::string_view text) {
  Names names;
  for (std::string_view name : split(text, ',')) {
    name = trim(name);
    if (name.empty() || name.starts_with('-') || name == "NoDevFiles") break;
    if (std::ranges::count(names, name) == 0) names.emplace_back(name);
  }
  return names;
}

// Level Zero takes an empty mask for no mask, and ignores a number that it has no GPU for.
constexpr std::string_view intel_mask = "ZE_AFFINITY_MASK";
constexpr std::string_view no_intel_gpu = "-1";

std::optional<std::string_view> list_in(const Environment& environment, std::string_view variable) {
  const auto list = look_up(environment, variable);
  return variable == intel_mask && (list == "" || list == "default") ? std::nullopt : list;
}

// Level Zero numbers the GPUs of a mask in its own order, whatever the order of the mask.
void sort_as_level_zero_does(Names& names) {
  std::ranges::sort(names, {}, [](std::string_view name) {
    const auto number = parse_number<std::size_t>(take_until(name, '.'));
    return std::pair(number, name);
  });
}

// A card with display outputs computes too, unless the host has at least as many other cards of
// that make which only compute.
bool is_display_adapter(const Gpu& gpu, const std::vector<Gpu>& gpus) {
  if (gpu.kind != Gpu::Kind::graphics) return gpu.kind == Gpu::Kind::integrated;
  int surplus = 0;
  for (const Gpu& other : gpus) {
    if (other.vendor != gpu.vendor) continue;
    if (other.kind == Gpu::Kind::compute && other.model == gpu.model) return false;
    if (other.kind == Gpu::Kind::compute) ++surplus;
    if (other.kind == Gpu::Kind::graphics) --surplus;
  }
  return surplus >= 0;
}

// The make with the most GPUs. Without any, the make whose list is set.
const VendorWords& choose_vendor(const std::vector<Gpu>& gpus, const Environment& environment) {
  const auto weight = [&](const VendorWords& words) {
    std::pair<int, int> all_and_compute;
    for (const Gpu& gpu : gpus) {
      if (gpu.vendor != words.vendor || is_display_adapter(gpu, gpus)) continue;
      ++all_and_compute.first;
      if (gpu.kind == Gpu::Kind::compute) ++all_and_compute.second;
    }
    return all_and_compute;
  };
  const VendorWords& most = *std::ranges::max_element(vendors, {}, weight);
  if (weight(most).first > 0) return most;
  for (const int each : {1, 0, 2}) {
    if (list_in(environment, vendors[each].variable)) return vendors[each];
  }
  if (look_up(environment, "HIP_VISIBLE_DEVICES")) return vendors[1];
  return vendors[gpus.empty() ? 0 : static_cast<int>(gpus.front().vendor)];
}

// What a vendor's library gives a number to: a card, a partition or a tile.
struct Device {
  const Gpu* gpu = nullptr;
  std::vector<std::string> ids;  // One for each tile.
};

std::vector<Device> number_devices(const std::vector<Gpu>& gpus, bool tiles_are_devices) {
  std::vector<Device> devices;
  for (const Gpu& gpu : gpus) {
    for (int tile = 0; tile < gpu.tiles; ++tile) {
      if (tile == 0 || tiles_are_devices) devices.push_back({&gpu});
      devices.back().ids.push_back(gpu.tiles == 1 ? gpu.id : concat(gpu.id, '/', tile));
    }
  }
  return devices;
}

// `name` is "2", Intel's "2.1" for a tile of a card, or the start of a UUID. Returns nothing for a
// name that only the driver knows.
std::optional<Device> find_device(const std::vector<Device>& devices, std::string_view name,
                                  std::string_view origin) {
  std::string_view after_dot = name;
  const auto number = parse_number<std::size_t>(take_until(after_dot, '.'));
  if (number && *number < devices.size()) {
    Device device = devices[*number];
    const auto tile = parse_number<std::size_t>(after_dot);
    if (tile && std::ssize(device.ids) < device.gpu->tiles) {
      throw UsageError(concat(printable(origin), " names tile ", printable(name),
                              ", but each tile is a GPU with a number of its own; use those "
                              "numbers, or set ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE"));
    }
    if (tile && *tile < device.ids.size()) device.ids = {device.ids[*tile]};
    return device;
  }
  // A description of a machine may lack Intel's tiles.
  if (number && !devices.empty() && devices.front().gpu->vendor != Vendor::intel) {
    throw UsageError(concat(printable(origin), " names GPU ", *number,
                            ", but the last that upmi may use is ", devices.size() - 1,
                            "; correct it, or unset it"));
  }
  const auto found = std::ranges::find_if(
      devices, [&](const Device& each) { return each.gpu->uuid.starts_with(name); });
  return found == devices.end() ? std::nullopt : std::optional(*found);
}

// Returns whether the library will number the GPUs in the order of the bus, and adds any setting
// that this takes. A library's own order differs from the bus's only among different models. A list
// that was written for that order has to keep its meaning.
bool ask_for_bus_order(const VendorWords& words, const std::vector<Gpu>& gpus,
                       const Environment& environment, Environment& settings) {
  if (words.bus_order == nullptr || gpus.empty()) return true;
  if (look_up(environment, process::name_of(words.bus_order)))
    return std::ranges::count(environment, words.bus_order) > 0;
  const bool mixed =
      std::ranges::any_of(gpus, [&](const Gpu& gpu) { return gpu.model != gpus[0].model; });
  if (mixed && list_in(environment, words.variable)) return false;
  settings.emplace_back(words.bus_order);
  return true;
}

// Returns whether Level Zero will number tiles instead of cards. That is its default for cards that
// have several, but older versions differ, so the choice is added to `settings`.
bool ask_for_tiles(const std::vector<Gpu>& gpus, const Environment& environment,
                   Environment& settings) {
  if (std::ranges::all_of(gpus, [](const Gpu& gpu) { return gpu.tiles == 1; })) return false;
  const std::string_view hierarchy = look_up(environment, "ZE_FLAT_DEVICE_HIERARCHY").value_or("");
  if (hierarchy.empty()) settings.emplace_back("ZE_FLAT_DEVICE_HIERARCHY=FLAT");
  return hierarchy != "COMPOSITE";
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
  const VendorWords& words = choose_vendor(topology.gpus, environment);
  std::vector<Gpu> gpus = topology.gpus;
  std::erase_if(gpus, [&](const Gpu& gpu) { return gpu.vendor != words.vendor; });
  const auto computes = [&](const Gpu& gpu) { return !is_display_adapter(gpu, topology.gpus); };
  // In their own order, the libraries put the weakest last.
  if (!ask_for_bus_order(words, gpus, environment, settings_))
    std::stable_partition(gpus.begin(), gpus.end(), computes);
  const std::vector<Device> devices =
      number_devices(gpus, ask_for_tiles(gpus, environment, settings_));

  Names names;
  for (std::size_t number = 0; number < devices.size(); ++number) names.push_back(concat(number));
  variables_ = {words.variable};
  const auto list = list_in(environment, words.variable);
  if (list) {
    names = parse_list(*list);
    if (words.vendor == Vendor::intel) sort_as_level_zero_does(names);
    origin_ = concat(words.variable, '=', *list);
  }
  // Slurm does not know the make, and gives every vendor's variable the same list.
  for (const VendorWords& other : vendors) {
    const bool alike = list && &other != &words && look_up(environment, other.variable) == list;
    if (gpus.empty() && alike) variables_.emplace_back(other.variable);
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

  Names given_out;
  for (const std::string& name : names) {
    const std::optional<Device> device = find_device(devices, name, origin_);
    if (device && origin_.empty() && !computes(*device->gpu)) {
      passed_over_ = concat(" (a display adapter counts only if it is listed, as in ",
                            words.variable, '=', name, ')');
      continue;
    }
    given_out.push_back(name);
    entries_.push_back(device ? Entry{name, device->gpu->near, device->ids}
                              : Entry{name, topology.all(), {name}});
  }
  // A program that chooses its GPU by its local rank must not come upon a display adapter either.
  if (!passed_over_.empty()) process::assign(settings_, showing_only(given_out));
}

std::string VisibleGpus::describe() const {
  const std::size_t count = entries_.size();
  const std::string gpus = count == 0 ? "no GPU" : concat(count, count == 1 ? " GPU" : " GPUs");
  return origin_.empty() ? concat("upmi finds ", gpus, " that it may use", passed_over_)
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
  for (const std::string& name : variables_) {
    variables.push_back(
        concat(name, '=', list.empty() && name == intel_mask ? no_intel_gpu : list));
  }
  for (const std::string& name : renumbered_) variables.push_back(concat(name, '=', numbers));
  return variables;
}

std::vector<std::vector<int>> choose_nearest(const Topology& topology, const VisibleGpus& gpus,
                                             int count, std::span<const Cpus> ranks,
                                             std::span<const int> claims, GpuLoad& load) {
  const auto& entries = gpus.entries();
  std::vector<std::vector<int>> distances;
  for (const Cpus& cpus : ranks) {
    std::vector<int>& row = distances.emplace_back();
    for (const auto& entry : entries) row.push_back(distance(topology, cpus, entry.near));
  }
  std::vector<std::vector<int>> chosen(ranks.size());
  std::int64_t wanted = std::ssize(ranks) * count;
  // All ranks try for the near ones first, so that none takes what is near to another.
  std::set<std::pair<int, int>> rounds;
  for (const int launches : claims) rounds.insert({{launches, 0}, {launches, 1}, {launches, 2}});
  for (int level = 0; wanted > 0; ++level) {
    for (const auto& [launches, farthest] : rounds) {
      for (int gpu = 0; gpu < std::ssize(entries); ++gpu) {
        if (claims[gpu] != launches) continue;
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
