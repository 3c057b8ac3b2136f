// Finds, opens and checks a loadable plugin.
#pragma once

#include <upmi/plugin.h>

#include <memory>
#include <string>

namespace upmi::client {

class LoadedPlugin {
 public:
  // Searches for upmi-NAME.so if `path` is empty. Every failure is UPMI_ENOMETHOD.
  LoadedPlugin(const std::string& name, const std::string& path);

  const upmi_plugin& table() const { return table_; }

 private:
  struct Unload {
    void operator()(void* handle) const noexcept;
  };

  std::unique_ptr<void, Unload> handle_;
  upmi_plugin table_{};
};

}  // namespace upmi::client
