#include "server/job/json.hpp"

#include <algorithm>

#include "libupmi/base/text.hpp"

namespace upmi::json {

std::string text(std::string_view text) {
  constexpr std::string_view hex = "0123456789abcdef";
  std::string out = "\"";
  while (!text.empty()) {
    const std::size_t length = utf8_length(text);
    const auto byte = static_cast<unsigned char>(text[0]);
    // Terminals obey the controls from U+0080 too. Their last byte is their number.
    const auto last = static_cast<unsigned char>(text[std::max<std::size_t>(length, 1) - 1]);
    const bool is_control = byte < 0x20 || byte == 0x7f || (byte == 0xc2 && last < 0xa0);
    if (length == 0) {
      out += "\\ufffd";
    } else if (is_control || byte == '"' || byte == '\\') {
      append(out, "\\u00", hex[last >> 4], hex[last & 15]);
    } else {
      out += text.substr(0, length);
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return out + '"';
}

std::string text_or_null(std::string_view text) { return text.empty() ? "null" : json::text(text); }

std::string number_or_null(bool known, int number) { return known ? concat(number) : "null"; }

}  // namespace upmi::json
