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
  local,      // As the workers of a DataLoader usually are.
  networked,  // One has a TCP socket that is not the rank's, so it may be the rank's peer.
};

Children children_of(int pid);

}  // namespace upmi::look
