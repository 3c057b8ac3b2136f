#include "server/bind/gpu_driver.hpp"

#include <glob.h>
#include <unistd.h>

#include <memory>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"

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

bool has_render_node(const std::string& address, const std::string& root) {
  glob_t found{};
  glob(concat(root, "/sys/bus/pci/devices/", address, "/drm/renderD*").c_str(), 0, nullptr, &found);
  const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&found, globfree);
  if (found.gl_pathc == 0) return false;
  const std::string_view path = found.gl_pathv[0];
  return may_open(concat(root, "/dev/dri", path.substr(path.rfind('/'))));
}

}  // namespace

bool ask_driver(Gpu& gpu, const std::string& address, const std::string& root) {
  return gpu.vendor == Vendor::nvidia ? ask_nvidia(gpu, address, root)
                                      : has_render_node(address, root);
}

}  // namespace upmi::bind
