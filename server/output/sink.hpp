// Where a host's output goes: to the launcher's own streams, or up the tree.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace upmi::output {

enum class Stream : std::uint8_t { out, err, last = err };
constexpr Stream streams[] = {Stream::out, Stream::err};

constexpr std::size_t index_of(Stream stream) { return static_cast<std::size_t>(stream); }

class Sink {
 public:
  virtual ~Sink() = default;

  // Never blocks or refuses, and keeps `bytes` in one piece.
  virtual void write(Stream stream, std::string_view bytes) = 0;
  // Whether writers should pause. The sink's owner is told when there is room again.
  virtual bool full(Stream stream) const = 0;
  // One line of upmi's own, for standard error.
  virtual void say(std::string_view text) = 0;
};

}  // namespace upmi::output
