// Cuts one rank's byte stream into requests.
#pragma once

#include <cstdint>
#include <string_view>

namespace upmi::engine {

struct Framed {
  enum class Kind : std::uint8_t { incomplete, line, block, frame, malformed, oversized };

  Kind kind = Kind::incomplete;
  std::string_view body;
  std::size_t size = 0;  // With its header or terminator.
};

// The request at the start of `bytes`. PMI-2 frames count only once they have been negotiated;
// PMI-1 lines always do, since the next program on the socket starts with one.
Framed next_request(std::string_view bytes, bool pmi2);

}  // namespace upmi::engine
