#include "libupmi/base/text.hpp"

#include <algorithm>
#include <cstdint>

namespace upmi {
namespace {

struct Unit {
  std::string_view name;
  std::int64_t microseconds;
};
constexpr Unit units[] = {
    {"h", 3'600'000'000}, {"m", 60'000'000}, {"s", 1'000'000}, {"ms", 1'000}, {"us", 1}};

void append_escape(std::string& out, unsigned char byte) {
  constexpr std::string_view hex = "0123456789abcdef";
  if (byte == '\n') {
    out += "\\n";
  } else if (byte == '\r') {
    out += "\\r";
  } else if (byte == '\t') {
    out += "\\t";
  } else {
    append(out, "\\x", hex[byte >> 4], hex[byte & 15]);
  }
}

bool is_control(std::string_view character) {
  const auto lead = static_cast<unsigned char>(character[0]);
  if (lead == 0xc2) return static_cast<unsigned char>(character[1]) < 0xa0;
  return lead < 0x20 || lead == 0x7f;
}

}  // namespace

std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), head.size() + 1));
  return head;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  const bool ends_with_empty_piece = text.ends_with(separator);
  while (!text.empty()) pieces.push_back(take_until(text, separator));
  if (ends_with_empty_piece) pieces.emplace_back();
  return pieces;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(blanks)));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> prefixes) {
  return std::any_of(prefixes.begin(), prefixes.end(),
                     [&](std::string_view prefix) { return text.starts_with(prefix); });
}

bool contains_any(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::any_of(parts.begin(), parts.end(),
                     [&](std::string_view part) { return text.find(part) != text.npos; });
}

std::size_t utf8_length(std::string_view text) {
  if (text.empty()) return 0;
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return 1;
  if (lead < 0xc2 || lead > 0xf4) return 0;
  const std::size_t length = 2 + (lead >= 0xe0 ? 1 : 0) + (lead >= 0xf0 ? 1 : 0);
  if (text.size() < length) return 0;
  std::uint32_t point = lead & (0x7fU >> length);
  for (const char letter : text.substr(1, length - 1)) {
    const auto byte = static_cast<unsigned char>(letter);
    if ((byte & 0xc0) != 0x80) return 0;
    point = point << 6 | (byte & 0x3fU);
  }
  constexpr std::uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = point >= 0xd800 && point <= 0xdfff;
  return point < smallest[length] || point > 0x10ffff || surrogate ? 0 : length;
}

std::string printable(std::string_view text, std::size_t limit) {
  std::string out;
  while (!text.empty() && out.size() < limit) {
    const std::size_t length = utf8_length(text);
    if (length == 0 || is_control(text)) {
      append_escape(out, static_cast<unsigned char>(text[0]));
      text.remove_prefix(1);
    } else {
      out += text.substr(0, length);
      text.remove_prefix(length);
    }
  }
  if (!text.empty()) out += "...";
  return out;
}

std::string quote(std::string_view text, std::size_t limit) {
  return concat('"', printable(text, limit), '"');
}

std::optional<std::chrono::microseconds> parse_duration(std::string_view text) {
  std::string_view fraction = text.substr(0, text.find_first_not_of("0123456789."));
  const std::string_view name = fraction.size() == text.size() ? "s" : text.substr(fraction.size());
  const auto* unit = std::find_if(std::begin(units), std::end(units),
                                  [&](const Unit& each) { return each.name == name; });
  const std::string_view whole = take_until(fraction, '.');
  if (unit == std::end(units) || (whole.empty() && fraction.empty())) return std::nullopt;

  constexpr std::int64_t century = 876'000 * units[0].microseconds;
  const auto count = whole.empty() ? 0 : parse_number<std::int64_t>(whole);
  if (!count || *count > century / unit->microseconds) return std::nullopt;
  std::int64_t total = *count * unit->microseconds;
  std::int64_t weight = unit->microseconds;
  for (const char digit : fraction) {
    if (digit == '.') return std::nullopt;
    weight /= 10;
    total += weight * (digit - '0');
  }
  return std::chrono::microseconds{total};
}

std::string format_duration(std::chrono::microseconds duration) {
  const std::int64_t count = duration.count();
  if (count < 1'000) return concat(count, " us");
  constexpr std::int64_t minute = 60'000'000;
  if (count % minute == 0) return concat(count / minute, " min");
  const bool seconds = count >= 1'000'000;
  const std::int64_t tenths = count / (seconds ? 100'000 : 100);
  std::string out = concat(tenths / 10);
  if (tenths % 10 != 0) append(out, '.', tenths % 10);
  return out + (seconds ? " s" : " ms");
}

}  // namespace upmi
