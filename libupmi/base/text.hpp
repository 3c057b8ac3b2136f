// Building and reading short texts without iostreams, whose start-up every rank would pay for.
#pragma once

#include <charconv>
#include <chrono>
#include <concepts>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace upmi {

inline void append_piece(std::string& out, std::string_view text) { out += text; }
inline void append_piece(std::string& out, char letter) { out += letter; }

template <std::integral Number>
void append_piece(std::string& out, Number number) {
  char digits[24];
  out.append(digits, std::to_chars(digits, digits + sizeof digits, number).ptr);
}

template <class... Pieces>
void append(std::string& out, const Pieces&... pieces) {
  (append_piece(out, pieces), ...);
}

// Joins texts, characters and integers.
template <class... Pieces>
std::string concat(const Pieces&... pieces) {
  std::string out;
  append(out, pieces...);
  return out;
}

// The whole of `text` as a decimal number that fits the type.
template <std::integral Number>
std::optional<Number> parse_number(std::string_view text) {
  Number number{};
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, number);
  if (result.ec != std::errc{} || result.ptr != end) return std::nullopt;
  return number;
}

// Removes and returns the text before the first `separator`, which is dropped too.
std::string_view take_until(std::string_view& text, char separator);

// Empty pieces are kept; an empty text has none.
std::vector<std::string_view> split(std::string_view text, char separator);

std::string_view trim(std::string_view text);

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> prefixes);
bool contains_any(std::string_view text, std::initializer_list<std::string_view> parts);

// The length of the well-formed UTF-8 sequence that starts `text`, or 0 if there is none.
std::size_t utf8_length(std::string_view text);

// Foreign text made safe for one line of a log: controls and broken UTF-8 become escapes.
std::string printable(std::string_view text, std::size_t limit = 1024);
std::string quote(std::string_view text, std::size_t limit = 200);

// "500ms", "1.5s", "10min", "1h30m", "2d"; a bare number counts seconds. Also Slurm's "MM:SS",
// "HH:MM:SS", "D-HH", "D-HH:MM" and "D-HH:MM:SS".
std::optional<std::chrono::microseconds> parse_duration(std::string_view text);
std::string format_duration(std::chrono::microseconds duration);

}  // namespace upmi
