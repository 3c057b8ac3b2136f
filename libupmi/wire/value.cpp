#include "libupmi/wire/value.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>

#include "libupmi/base/text.hpp"

namespace upmi::wire::value {
namespace {

constexpr std::string_view alphabet =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
constexpr std::size_t max_name_size = 32;

// digit_bits[place][character] is that digit's share of a group's three bytes, laid out as in
// memory so that one store writes them. The fourth byte marks a character that is no digit.
constexpr std::uint32_t word_of(std::uint32_t bits, char mark = 0) {
  return std::bit_cast<std::uint32_t>(std::array{
      static_cast<char>(bits >> 16), static_cast<char>(bits >> 8), static_cast<char>(bits), mark});
}
constexpr std::uint32_t not_a_digit = word_of(0, 1);
constexpr auto digit_bits = [] {
  std::array<std::array<std::uint32_t, 256>, 4> tables{};
  for (std::size_t place = 0; place < 4; ++place) {
    tables[place].fill(not_a_digit);
    for (std::uint32_t digit = 0; digit < 64; ++digit) {
      tables[place][static_cast<unsigned char>(alphabet[digit])] =
          word_of(digit << (18 - 6 * place));
    }
  }
  return tables;
}();

std::uint32_t bits_of(const char* group, std::size_t place) {
  return digit_bits[place][static_cast<unsigned char>(group[place])];
}

constexpr std::size_t text_size(std::size_t bytes) { return (4 * bytes + 2) / 3; }

void append_text(std::string& out, std::string_view bytes) {
  const std::size_t start = out.size();
  out.resize(start + (bytes.size() + 2) / 3 * 4);
  char* next = out.data() + start;
  const auto byte = [bytes](std::size_t at) {
    return at < bytes.size() ? std::uint32_t{static_cast<unsigned char>(bytes[at])} : 0;
  };
  for (std::size_t at = 0; at < bytes.size(); at += 3, next += 4) {
    const std::uint32_t bits = byte(at) << 16 | byte(at + 1) << 8 | byte(at + 2);
    next[0] = alphabet[bits >> 18];
    next[1] = alphabet[bits >> 12 & 63];
    next[2] = alphabet[bits >> 6 & 63];
    next[3] = alphabet[bits & 63];
  }
  out.resize(start + text_size(bytes.size()));
}

bool is_short_and_plain(std::string_view key) {
  return key.size() <= max_name_size && std::all_of(key.begin(), key.end(), [](char letter) {
           return letter == '.' || bits_of(&letter, 0) != not_a_digit;
         });
}

char* write_hash(char* out, std::string_view key) {
  std::uint64_t high = 0x6c62272e07bb0142;
  std::uint64_t low = 0x62b821756295c58d;
  for (const char letter : key) {
    low ^= static_cast<unsigned char>(letter);
    // Multiplies by the FNV prime, 2^88 + 0x13b.
    const std::uint64_t carry = ((low >> 32) * 0x13b + ((low & 0xffffffff) * 0x13b >> 32)) >> 32;
    high = high * 0x13b + carry + (low << 24);
    low *= 0x13b;
  }
  for (const std::uint64_t half : {high, low}) {
    for (int shift = 60; shift >= 0; shift -= 4) *out++ = "0123456789abcdef"[half >> shift & 15];
  }
  return out;
}

// Removes "NUMBER." from the front. By hand, because from_chars is a call for each number.
inline std::optional<std::uint32_t> take_number(std::string_view& text) {
  std::uint64_t number = 0;
  std::size_t length = 0;
  for (; length < text.size() && text[length] != '.'; ++length) {
    const auto digit = static_cast<unsigned char>(text[length] - '0');
    number = number * 10 + digit;
    if (digit > 9 || number > UINT32_MAX) return std::nullopt;
  }
  if (length == 0 || length == text.size()) return std::nullopt;
  text.remove_prefix(length + 1);
  return number;
}

}  // namespace

FlatKey::FlatKey(const Name& name, std::uint32_t set, std::uint32_t piece) {
  const bool hashed = !is_short_and_plain(name.key);
  char* next = std::copy(magic.begin(), magic.end(), text_);
  *next++ = static_cast<char>(static_cast<char>(name.space) + (hashed ? 'A' - 'a' : 0));
  if (name.owner >= 0) next = std::to_chars(next, next + 10, name.owner).ptr;
  if (set > 0 || piece > 0) {
    for (const std::uint32_t number : {set, piece}) {
      *next++ = '.';
      next = std::to_chars(next, next + 7, number, 36).ptr;
    }
  }
  *next++ = '-';
  next = hashed ? write_hash(next, name.key) : std::copy(name.key.begin(), name.key.end(), next);
  *next = '\0';
  size_ = static_cast<std::size_t>(next - text_);
}

std::vector<std::string> encode(std::string_view bytes, std::uint32_t stamp, std::uint32_t set,
                                std::size_t limit) {
  std::vector<std::string> pieces{concat(magic, '.', bytes.size(), '.', stamp, '.', set, '.')};
  while (true) {
    const std::string_view part = bytes.substr(0, (limit - pieces.back().size()) / 4 * 3);
    append_text(pieces.back(), part);
    bytes.remove_prefix(part.size());
    if (bytes.empty()) return pieces;
    pieces.emplace_back();
  }
}

std::optional<Head> parse_head(std::string_view stored) {
  if (!stored.starts_with(magic) || !stored.substr(magic.size()).starts_with('.')) {
    return std::nullopt;
  }
  stored.remove_prefix(magic.size() + 1);
  const auto size = take_number(stored);
  const auto stamp = take_number(stored);
  const auto set = take_number(stored);
  if (!size || !stamp || !set || *size > max_size) return std::nullopt;
  return Head{*size, *stamp, *set, stored};
}

bool decode(std::string_view text, std::span<char>& missing) {
  const std::size_t whole = text_size(missing.size());
  const bool is_last = text.size() == whole;
  if (!is_last && (text.empty() || text.size() > whole || text.size() % 4 != 0)) return false;

  if (text.empty()) return true;

  // Each store spills one byte into the next group's place, so the last group goes apart.
  char* out = missing.data();
  const char* group = text.data();
  const char* const last = group + (text.size() - 1) / 4 * 4;
  std::uint32_t seen = 0;
#pragma GCC unroll 4
  for (; group != last; group += 4, out += 3) {
    const std::uint32_t bits =
        bits_of(group, 0) | bits_of(group, 1) | bits_of(group, 2) | bits_of(group, 3);
    std::memcpy(out, &bits, sizeof bits);
    seen |= bits;
  }
  const std::size_t digits = (text.size() - 1) % 4 + 1;
  std::uint32_t bits = 0;
  for (std::size_t place = 0; place < digits; ++place) bits |= bits_of(last, place);
  std::memcpy(out, &bits, digits - 1);
  missing = missing.subspan(text.size() * 3 / 4);
  return ((seen | bits) & not_a_digit) == 0;
}

bool is_plain_key(std::string_view key, std::size_t limit) {
  return is_plain_value(key, limit, " =;\\");
}

bool is_plain_value(std::string_view text, std::size_t limit, std::string_view unsafe) {
  return !text.empty() && text.size() <= limit && !text.starts_with(magic) &&
         text.find_first_of(unsafe) == std::string_view::npos && printable(text, limit) == text;
}

}  // namespace upmi::wire::value
