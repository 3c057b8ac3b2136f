// The client's side of the fast path (libupmi/wire/fast.hpp).
#pragma once

#include <upmi/plugin.h>

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "libupmi/base/system.hpp"
#include "plugins/simple/link.hpp"

namespace upmi::plugins::simple {

// Owns one client's read-only mappings of the server's store. Only its Method calls it.
class SharedStore {
 public:
  // Sends the puts and the barrier as one request, and maps the segments that come with the reply.
  void exchange(Link& link, std::span<const upmi_entry> entries, upmi_deadline deadline);

  // True from the first exchange on. `find` then answers every get, with no system call.
  bool is_complete() const { return is_complete_; }
  std::optional<std::string_view> find(std::string_view key) const;

 private:
  std::vector<Mapping> segments_;  // A later segment hides the same key in an earlier one.
  bool is_complete_ = false;
};

}  // namespace upmi::plugins::simple
