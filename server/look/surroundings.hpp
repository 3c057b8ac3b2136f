// What a limit on calls has to know besides the ranks' stacks.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace upmi::look {

// Why this process can trace no rank at all, if the kernel tells that beforehand.
std::optional<std::string> why_tracing_is_forbidden();

// The processes that a rank has started, at any depth.
enum class Children : std::uint8_t {
  none,
  idle,    // As the workers of a DataLoader are, once they have filled its queue.
  active,  // A child runs or has an event loop, so it may be the rank's peer.
};

Children children_of(int pid);

}  // namespace upmi::look
