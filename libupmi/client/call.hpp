// Which collective a rank has called, so that ranks that disagree can say how.
#pragma once

#include <cstdint>
#include <string>

#include "libupmi/base/text.hpp"

namespace upmi::client {

struct Call {
  enum class Kind : std::uint8_t { barrier, allgather, locality, broadcast };

  Kind kind = Kind::barrier;
  int root = 0;
  // Its first locality came before, and needed no barrier under this launcher. Under another it
  // would have, so it counts as a collective under all.
  bool after_locality = false;

  bool operator==(const Call&) const = default;

  // As libupmi/wire/value.hpp has it.
  std::uint32_t number() const {
    return static_cast<std::uint32_t>(root) << 3 | static_cast<std::uint32_t>(kind) << 1 |
           (after_locality ? 1U : 0U);
  }
  static Call numbered(std::uint32_t number) {
    return {static_cast<Kind>(number >> 1 & 3), static_cast<int>(number >> 3), (number & 1) != 0};
  }

  std::string text() const {
    constexpr const char* names[] = {"barrier", "allgather", "locality", "broadcast from rank "};
    return concat(after_locality ? "locality and then " : "", names[static_cast<int>(kind)],
                  kind == Kind::broadcast ? concat(root) : "");
  }
};

}  // namespace upmi::client
