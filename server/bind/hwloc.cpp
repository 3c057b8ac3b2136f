#include "server/bind/hwloc.hpp"

#include <dlfcn.h>
#include <hwloc.h>

#include <algorithm>
#include <map>
#include <memory>
#include <span>
#include <stdexcept>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/bind/gpu_driver.hpp"
#include "server/job/errors.hpp"

namespace upmi::bind {
namespace {

static_assert(HWLOC_API_VERSION >> 16 == 2, "the library's name below is that of hwloc 2");
constexpr const char* library_name = "libhwloc.so.15";

[[noreturn]] void cannot_load() {
  throw std::runtime_error(
      concat("cannot bind ranks: ", dlerror(), "; install hwloc 2, or ask for no binding"));
}

// The library stays loaded, as its plugins leave exit handlers behind.
void* find_function(const char* name) {
  static void* const library = [] {
    void* handle = dlopen(library_name, RTLD_LAZY);
    if (handle == nullptr)
      handle = dlopen(concat(UPMI_HWLOC_DIR "/", library_name).c_str(), RTLD_LAZY);
    if (handle == nullptr) cannot_load();
    return handle;
  }();
  void* function = dlsym(library, name);
  if (function == nullptr) cannot_load();
  return function;
}

#define UPMI_HWLOC(name) reinterpret_cast<decltype(&hwloc_##name)>(find_function("hwloc_" #name))

using Handle = std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)>;

// hwloc reads these variables too, but if one is wrong it describes this host without a word.
void choose_source(hwloc_topology_t topology) {
  const std::string file(environment_variable("HWLOC_XMLFILE").value_or(""));
  const std::string shape(environment_variable("HWLOC_SYNTHETIC").value_or(""));
  if (!shape.empty() && UPMI_HWLOC(topology_set_synthetic)(topology, shape.c_str()) != 0) {
    throw UsageError(concat("hwloc cannot understand HWLOC_SYNTHETIC=", quote(shape),
                            "; write it like \"pack:2 numa:1 core:8 pu:2\""));
  }
  if (shape.empty() && !file.empty() && UPMI_HWLOC(topology_set_xml)(topology, file.c_str()) != 0) {
    throw UsageError(concat("hwloc cannot read HWLOC_XMLFILE=", quote(file),
                            "; write such a file with: lstopo FILE.xml"));
  }
}

enum class Devices : std::uint8_t { none, gpus, all };

Handle load_topology(Devices devices) {
  const auto destroy = UPMI_HWLOC(topology_destroy);
  hwloc_topology_t created = nullptr;
  check(UPMI_HWLOC(topology_init)(&created), "start hwloc");
  Handle topology{created, destroy};
  const auto leave_out = [&](std::initializer_list<const char*> components) {
    for (const char* each : components) {
      UPMI_HWLOC(topology_set_components)(created, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, each);
    }
  };
  if (devices != Devices::none) {
    UPMI_HWLOC(topology_set_io_types_filter)(created, HWLOC_TYPE_FILTER_KEEP_ALL);
    // The first may wait for an X server, and the second starts every driver that it finds.
    leave_out({"gl", "opencl"});
  }
  // These are slow too, and number only the GPUs that the environment lets them see.
  if (devices == Devices::gpus) leave_out({"cuda", "levelzero", "rsmi"});
  choose_source(created);
  if (UPMI_HWLOC(topology_load)(created) != 0) {
    throw std::runtime_error("hwloc cannot read the topology; see what lstopo says");
  }
  return topology;
}

std::vector<hwloc_obj_t> objects_of(hwloc_topology_t topology, hwloc_obj_type_t type) {
  const int depth = UPMI_HWLOC(get_type_depth)(topology, type);
  std::vector<hwloc_obj_t> objects;
  for (hwloc_obj_t object = UPMI_HWLOC(get_obj_by_depth)(topology, depth, 0); object != nullptr;
       object = object->next_cousin) {
    objects.push_back(object);
  }
  return objects;
}

Cpus cpus_of(hwloc_obj_t object, const Cpus& all) {
  static const auto contains = UPMI_HWLOC(bitmap_isset);
  while (object->cpuset == nullptr) object = object->parent;
  Cpus cpus = all;
  std::erase_if(cpus, [&](int cpu) { return contains(object->cpuset, cpu) == 0; });
  return cpus;
}

// Two kinds of memory beside the same CPUs are two NUMA nodes, and slow memory may be beside all.
// Each CPU counts for the smallest node that has it.
std::vector<Cpus> without_overlaps(std::vector<Cpus> nodes, const Cpus& all) {
  std::ranges::stable_sort(nodes, {}, &Cpus::size);
  Cpus claimed;
  for (Cpus& node : nodes) {
    const CpuSet taken(claimed);
    std::erase_if(node, [&](int cpu) { return taken.contains(cpu); });
    claimed.insert(claimed.end(), node.begin(), node.end());
  }
  std::erase(nodes, Cpus{});
  std::ranges::sort(nodes, {}, [&](const Cpus& node) { return std::ranges::find(all, node[0]); });
  return nodes;
}

Topology read_cpus(hwloc_topology_t handle) {
  constexpr hwloc_obj_type_t types[unit_kinds] = {
      HWLOC_OBJ_PU,      HWLOC_OBJ_CORE,     HWLOC_OBJ_L1CACHE, HWLOC_OBJ_L2CACHE,
      HWLOC_OBJ_L3CACHE, HWLOC_OBJ_NUMANODE, HWLOC_OBJ_PACKAGE, HWLOC_OBJ_MACHINE};
  Cpus all;
  for (hwloc_obj_t cpu : objects_of(handle, HWLOC_OBJ_PU))
    all.push_back(static_cast<int>(cpu->os_index));
  Topology topology;
  for (std::size_t kind = 0; kind < unit_kinds; ++kind) {
    std::vector<Cpus>& units = topology.units[kind];
    for (hwloc_obj_t object : objects_of(handle, types[kind]))
      units.push_back(cpus_of(object, all));
    std::erase(units, Cpus{});
  }
  topology.units[index_of(Unit::numa)] = without_overlaps(topology[Unit::numa], all);
  // Virtual machines may not say which CPUs belong together.
  if (topology[Unit::core].empty()) topology.units[index_of(Unit::core)] = topology[Unit::hwthread];
  return topology;
}

// By class and maker, since hwloc is often built without the vendors' libraries. The display chips
// of management controllers come from other makers.
std::optional<Vendor> vendor_of_gpu(const hwloc_obj_attr_u::hwloc_pcidev_attr_s& device) {
  constexpr unsigned display = 0x03;
  constexpr unsigned accelerator = 0x12;
  const unsigned kind = device.class_id >> 8;
  if (device.vendor_id == 0x10de && kind == display) return Vendor::nvidia;
  if (device.vendor_id == 0x1002 && (kind == display || kind == accelerator)) return Vendor::amd;
  if (device.vendor_id == 0x8086 && kind == display) return Vendor::intel;
  return std::nullopt;
}

std::string address_of(hwloc_obj_t device) {
  const auto& pci = device->attr->pcidev;
  return pci_address(pci.domain, pci.bus, pci.dev, pci.func);
}

// Intel's processors have their graphics at one fixed address. AMD's share a PCI slot with other
// parts of the processor, which have another vendor id than AMD's cards.
Gpu::Kind kind_of_gpu(hwloc_obj_t device, Vendor vendor, const std::vector<hwloc_obj_t>& devices) {
  constexpr unsigned vga = 0x0300;
  constexpr unsigned accelerator = 0x1200;
  const auto& pci = device->attr->pcidev;
  const auto is_part_of_processor = [&](hwloc_obj_t each) {
    const auto& other = each->attr->pcidev;
    return other.vendor_id == 0x1022 && other.domain == pci.domain && other.bus == pci.bus &&
           other.dev == pci.dev;
  };
  if (pci.class_id == accelerator) return Gpu::Kind::compute;
  if ((vendor == Vendor::intel && address_of(device) == "0000:00:02.0") ||
      (vendor == Vendor::amd && std::ranges::any_of(devices, is_part_of_processor))) {
    return Gpu::Kind::integrated;
  }
  return pci.class_id == vga ? Gpu::Kind::graphics : Gpu::Kind::compute;
}

// The vendors' plugins add objects below a PCI device, with names such as "nvml0", "rsmi3" and
// "ze0.1".
std::string_view name_of_object(hwloc_obj_t object) {
  return object->name == nullptr ? "" : object->name;
}

std::string info_of(hwloc_obj_t object, std::string_view name) {
  for (const hwloc_info_s& info : std::span(object->infos, object->infos_count)) {
    if (info.name == name) return info.value;
  }
  return {};
}

// Level Zero's tiles are devices side by side, or the children of one device.
int tiles_below(hwloc_obj_t object) {
  int tiles = 0;
  for (hwloc_obj_t child = object->io_first_child; child != nullptr; child = child->next_sibling) {
    if (name_of_object(child).starts_with("ze")) tiles += tiles_below(child);
  }
  return std::max(tiles, 1);
}

// In the order of the bus, with each one's PCI address as its id.
std::vector<Gpu> read_cards(hwloc_topology_t handle, const Cpus& all) {
  const std::vector<hwloc_obj_t> devices = objects_of(handle, HWLOC_OBJ_PCI_DEVICE);
  std::vector<Gpu> cards;
  for (hwloc_obj_t device : devices) {
    const std::optional<Vendor> vendor = vendor_of_gpu(device->attr->pcidev);
    if (!vendor) continue;
    Gpu card{*vendor,
             "",
             device->attr->pcidev.device_id,
             cpus_of(device, all),
             address_of(device),
             kind_of_gpu(device, *vendor, devices),
             tiles_below(device)};
    for (hwloc_obj_t child = device->io_first_child; child != nullptr;
         child = child->next_sibling) {
      if (card.uuid.empty()) card.uuid = info_of(child, "NVIDIAUUID");
    }
    cards.push_back(std::move(card));
  }
  // Large domains have more digits.
  std::ranges::sort(cards, {}, [](const Gpu& card) { return std::pair(card.id.size(), card.id); });
  return cards;
}

// The card at that address, or the card whose partition has it. A card that hwloc does not know is
// near to all CPUs.
Gpu amd_card(const std::vector<Gpu>& cards, const std::string& address, const Cpus& all) {
  for (const std::string& id : {address, address.substr(0, address.find('.')) + ".0"}) {
    const auto card = std::ranges::find(cards, id, &Gpu::id);
    if (card != cards.end()) return *card;
  }
  return {Vendor::amd, "", 0, all, address};
}

// AMD's numbers need not follow the bus, and count partitions. So its driver has the list.
std::vector<Gpu> gpus_of_this_host(const std::vector<Gpu>& cards, const Cpus& all) {
  std::vector<Gpu> gpus;
  for (Gpu card : cards) {
    if (card.vendor != Vendor::amd && ask_driver(card, card.id)) gpus.push_back(std::move(card));
  }
  for (const AmdNode& node : list_amd_nodes()) {
    Gpu& gpu = gpus.emplace_back(amd_card(cards, node.address, all));
    append(gpu.id, '/', node.render_minor);
    gpu.uuid = node.uuid;
  }
  return gpus;
}

// A description has AMD's list if hwloc's RSMI plugin helped to write it.
std::vector<Gpu> described_gpus(hwloc_topology_t handle, const std::vector<Gpu>& cards,
                                const Cpus& all) {
  std::map<int, Gpu> numbered;
  for (hwloc_obj_t object : objects_of(handle, HWLOC_OBJ_OS_DEVICE)) {
    const std::string_view name = name_of_object(object);
    const auto number = name.starts_with("rsmi") ? parse_number<int>(name.substr(4)) : std::nullopt;
    if (!number) continue;
    const bool has_card = object->parent->type == HWLOC_OBJ_PCI_DEVICE;
    Gpu gpu = amd_card(cards, has_card ? address_of(object->parent) : "", cpus_of(object, all));
    append(gpu.id, '/', name);
    if (const std::string uuid = info_of(object, "AMDUUID"); !uuid.empty())
      gpu.uuid = "GPU-" + uuid;
    numbered.emplace(*number, std::move(gpu));
  }
  std::vector<Gpu> gpus = cards;
  if (!numbered.empty())
    std::erase_if(gpus, [](const Gpu& gpu) { return gpu.vendor == Vendor::amd; });
  for (auto& [number, gpu] : numbered) gpus.push_back(std::move(gpu));
  return gpus;
}

}  // namespace

Discovery discover(bool with_gpus) {
  const Handle handle = load_topology(with_gpus ? Devices::gpus : Devices::none);
  Discovery found{read_cpus(handle.get()), UPMI_HWLOC(topology_is_thissystem)(handle.get()) != 0};
  if (with_gpus) {
    const Cpus& all = found.topology.all();
    const std::vector<Gpu> cards = read_cards(handle.get(), all);
    found.topology.gpus = found.is_this_host ? gpus_of_this_host(cards, all)
                                             : described_gpus(handle.get(), cards, all);
  }
  return found;
}

void write_topology(const std::string& path) {
  check(UPMI_HWLOC(topology_export_xml)(load_topology(Devices::all).get(), path.c_str(), 0),
        "write this host's topology");
}

}  // namespace upmi::bind
