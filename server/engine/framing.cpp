#include "server/engine/framing.hpp"

#include "libupmi/wire/pmi1.hpp"
#include "libupmi/wire/pmi2.hpp"
#include "server/engine/limits.hpp"

namespace upmi::engine {
namespace {

using Kind = Framed::Kind;

bool may_start_with(std::string_view bytes, std::string_view prefix) {
  return bytes.starts_with(prefix) || prefix.starts_with(bytes);
}

Framed up_to(std::string_view bytes, std::string_view terminator, std::size_t limit, Kind kind) {
  const std::size_t end = bytes.substr(0, limit).find(terminator);
  if (end != std::string_view::npos) return {kind, bytes.substr(0, end), end + terminator.size()};
  return {bytes.size() < limit ? Kind::incomplete : Kind::oversized, bytes};
}

Framed next_frame(std::string_view bytes) {
  namespace pmi2 = wire::pmi2;
  if (bytes.size() < pmi2::header_size) return {};
  const auto size = pmi2::parse_header(bytes.substr(0, pmi2::header_size));
  if (!size) return {Kind::malformed, bytes};
  if (*size > pmi2::max_body_size) return {Kind::oversized, bytes};
  if (bytes.size() < pmi2::header_size + *size) return {};
  return {Kind::frame, bytes.substr(pmi2::header_size, *size), pmi2::header_size + *size};
}

}  // namespace

Framed next_request(std::string_view bytes, bool pmi2) {
  if (bytes.empty()) return {};
  if (may_start_with(bytes, "cmd=")) return up_to(bytes, "\n", limits::line, Kind::line);
  if (may_start_with(bytes, wire::pmi1::block_start)) {
    return up_to(bytes, wire::pmi1::block_end, limits::spawn_request, Kind::block);
  }
  if (pmi2) return next_frame(bytes);
  return {Kind::malformed, bytes.substr(0, bytes.find('\n'))};
}

}  // namespace upmi::engine
