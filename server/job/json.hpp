// The values of the JSON that upmi writes.
#pragma once

#include <string>
#include <string_view>

namespace upmi::json {

// Bytes that are not UTF-8 become U+FFFD.
std::string text(std::string_view text);
std::string text_or_null(std::string_view text);
std::string number_or_null(bool known, int number);
inline std::string_view boolean(bool value) { return value ? "true" : "false"; }

// `write` makes each item's JSON. With an `indent`, each has a line of its own.
template <class Items, class Write>
std::string list(const Items& items, const Write& write, std::string_view indent = {}) {
  const std::string line_break = indent.empty() ? "" : "\n" + std::string(indent);
  std::string out = "[";
  for (const auto& item : items) {
    if (out.size() > 1) out += indent.empty() ? ", " : ",";
    out += indent.empty() ? write(item) : line_break + "  " + write(item);
  }
  return out + (out.size() > 1 ? line_break : "") + ']';
}

}  // namespace upmi::json
