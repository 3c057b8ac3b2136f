#include "libupmi/base/text.hpp"

#include <algorithm>
#include <cstdint>

namespace upmi {
namespace {

struct Unit {
  std::string_view name;
  std::int64_t microseconds;
};
constexpr std::int64_t one_second = 1'000'000;
constexpr std::int64_t one_minute = 60 * one_second;
constexpr std::int64_t one_hour = 60 * one_minute;
constexpr std::int64_t one_day = 24 * one_hour;
constexpr std::int64_t century = 36'500 * one_day;
constexpr Unit units[] = {{"d", one_day},      {"h", one_hour},   {"m", one_minute},
                          {"min", one_minute}, {"s", one_second}, {"sec", one_second},
                          {"ms", 1'000},       {"us", 1}};

// "1.5" of that unit, in microseconds.
std::optional<std::int64_t> parse_amount(std::string_view text, std::int64_t unit) {
  const std::string_view whole = take_until(text, '.');
  const auto count = whole.empty() && !text.empty() ? 0 : parse_number<std::int64_t>(whole);
  if (!count || whole.starts_with('-') || *count > century / unit) return std::nullopt;
  std::int64_t total = *count * unit;
  for (const char digit : text) {
    if (digit < '0' || digit > '9') return std::nullopt;
    unit /= 10;
    total += unit * (digit - '0');
  }
  return total;
}

// Each unit has to be smaller than the one before it.
std::optional<std::int64_t> parse_with_units(std::string_view text) {
  constexpr std::string_view digits = "0123456789.";
  std::int64_t total = 0;
  for (std::int64_t last_unit = century; !text.empty();) {
    const std::string_view number = text.substr(0, text.find_first_not_of(digits));
    text.remove_prefix(number.size());
    const std::string_view name = text.substr(0, text.find_first_of(digits));
    text.remove_prefix(name.size());
    const auto* unit = std::ranges::find(units, name, &Unit::name);
    if (unit == std::end(units) || unit->microseconds >= last_unit) return std::nullopt;
    last_unit = unit->microseconds;
    const auto amount = parse_amount(number, last_unit);
    if (!amount) return std::nullopt;
    total += *amount;
  }
  return total;
}

// After days the fields begin with the hours. Otherwise they end with the seconds.
std::optional<std::int64_t> parse_clock_time(std::string_view text) {
  constexpr std::int64_t field_units[] = {one_hour, one_minute, one_second};
  const bool has_days = text.find('-') != std::string_view::npos;
  std::optional<std::int64_t> total = has_days ? parse_amount(take_until(text, '-'), one_day) : 0;
  const std::vector<std::string_view> fields = split(text, ':');
  if (fields.empty() || fields.size() > std::size(field_units)) return std::nullopt;
  std::size_t place = has_days ? 0 : std::size(field_units) - fields.size();
  for (const std::string_view field : fields) {
    const auto amount = parse_amount(field, field_units[place++]);
    if (!total || !amount) return std::nullopt;
    *total += *amount;
  }
  return total;
}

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
  const bool has_units = text.find_first_not_of("0123456789.:-") != std::string_view::npos;
  const auto total = has_units ? parse_with_units(text) : parse_clock_time(text);
  if (!total || *total > century) return std::nullopt;
  return std::chrono::microseconds{*total};
}

std::string format_duration(std::chrono::microseconds duration) {
  const std::int64_t count = duration.count();
  if (count < 1'000) return concat(count, " us");
  if (count % one_minute == 0) return concat(count / one_minute, " min");
  const bool seconds = count >= 1'000'000;
  const std::int64_t tenths = count / (seconds ? 100'000 : 100);
  std::string out = concat(tenths / 10);
  if (tenths % 10 != 0) append(out, '.', tenths % 10);
  return out + (seconds ? " s" : " ms");
}

}  // namespace upmi
