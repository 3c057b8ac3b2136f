#include "server/bind/gpu_driver.hpp"

#include <glob.h>
#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <memory>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/process/proc.hpp"

namespace upmi::bind {
namespace {

// Unlike opening it, this does not wake the GPU. It heeds cgroups all the same.
bool may_open(const std::string& path) { return access(path.c_str(), R_OK | W_OK) == 0; }

bool ask_nvidia(Gpu& gpu, const std::string& address, const std::string& root) try {
  const std::string text =
      read_file(concat(root, "/proc/driver/nvidia/gpus/", address, "/information"));
  std::string device;
  for (std::string_view line : split(text, '\n')) {
    const std::string_view name = take_until(line, ':');
    if (name == "Device Minor") device = concat(root, "/dev/nvidia", trim(line));
    if (name == "GPU UUID" && !contains_any(line, {"?"})) gpu.uuid = trim(line);
  }
  // Until the first program has run, there may be no device files at all.
  return may_open(device) || access(concat(root, "/dev/nvidiactl").c_str(), F_OK) != 0;
} catch (const SystemError&) {
  return false;
}

std::vector<std::string> paths_like(const std::string& pattern) {
  glob_t found{};
  glob(pattern.c_str(), 0, nullptr, &found);
  const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&found, globfree);
  return {found.gl_pathv, found.gl_pathv + found.gl_pathc};
}

// The xe driver has a folder for each tile. i915 has one for each "GT", which is a tile too, except
// that a processor's graphics may have a second GT for video.
int count_tiles(const Gpu& gpu, const std::string& folder) {
  if (gpu.vendor != Vendor::intel || gpu.kind == Gpu::Kind::integrated) return 1;
  return static_cast<int>(std::max({std::size_t{1}, paths_like(folder + "/tile[0-9]*").size(),
                                    paths_like(folder + "/drm/card*/gt/gt[0-9]*").size()}));
}

// Returns nothing for a node of CPUs, and for a GPU that a cgroup or a container hides.
std::optional<AmdNode> read_amd_node(const std::string& folder, const std::string& root) try {
  const std::string properties = read_file(folder + "/properties");
  const auto number = [&](std::string_view label) {
    return process::number_after(properties, label).value_or(0);
  };
  const int minor = static_cast<int>(number("drm_render_minor "));
  if (number("simd_count ") == 0 || !may_open(concat(root, "/dev/dri/renderD", minor)))
    return std::nullopt;
  const std::uint64_t location = number("location_id ");
  AmdNode node{
      pci_address(number("domain "), location >> 8 & 0xff, location >> 3 & 0x1f, location & 7),
      minor};
  if (const std::uint64_t id = number("unique_id ")) {
    char uuid[32];
    std::snprintf(uuid, sizeof uuid, "GPU-%016" PRIx64, id);
    node.uuid = uuid;
  }
  return node;
} catch (const SystemError&) {
  return std::nullopt;
}

}  // namespace

bool ask_driver(Gpu& gpu, const std::string& address, const std::string& root) {
  if (gpu.vendor == Vendor::nvidia) return ask_nvidia(gpu, address, root);
  const std::string folder = concat(root, "/sys/bus/pci/devices/", address);
  gpu.tiles = count_tiles(gpu, folder);
  const std::vector<std::string> nodes = paths_like(folder + "/drm/renderD*");
  return !nodes.empty() && may_open(concat(root, "/dev/dri", nodes[0].substr(nodes[0].rfind('/'))));
}

std::vector<AmdNode> list_amd_nodes(const std::string& root) {
  std::vector<AmdNode> nodes;
  for (int number = 0;; ++number) {
    const std::string folder = concat(root, "/sys/devices/virtual/kfd/kfd/topology/nodes/", number);
    if (access(folder.c_str(), F_OK) != 0) return nodes;
    if (auto node = read_amd_node(folder, root)) nodes.push_back(std::move(*node));
  }
}

std::string pci_address(unsigned domain, unsigned bus, unsigned device, unsigned function) {
  char address[40];
  std::snprintf(address, sizeof address, "%04x:%02x:%02x.%x", domain, bus, device, function);
  return address;
}

}  // namespace upmi::bind
