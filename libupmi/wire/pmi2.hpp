// The PMI-2 wire: six characters of length, then "cmd=NAME;key=value;...;".
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "libupmi/wire/fields.hpp"

namespace upmi::wire::pmi2 {

constexpr std::size_t header_size = 6;
constexpr std::size_t max_body_size = std::size_t{64} << 10;

// The length in a header, which may be padded on either side.
std::optional<std::size_t> parse_header(std::string_view header);

// False if `body` is not PMI-2. The fields point into `body`, whose ";;" are decoded in place.
// MVAPICH does not escape ";", so a piece without "=" continues the value before it.
bool parse_body(std::string& body, Fields& fields);

class Frame {
 public:
  explicit Frame(std::string_view command);

  Frame& add(std::string_view name, std::string_view value);
  Frame& add(std::string_view name, long long value) { return add(name, concat(value)); }

  std::string_view command() const;
  std::string bytes() const;

 private:
  std::string body_;
};

}  // namespace upmi::wire::pmi2
