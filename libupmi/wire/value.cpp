#include "libupmi/wire/value.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "libupmi/base/text.hpp"

namespace upmi::wire::value {
namespace {

constexpr std::string_view alphabet =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
constexpr std::size_t max_name_size = 32;

// digit_bits[place][character] is that digit's share of a group's 24 bits.
constexpr std::uint32_t not_a_digit = 1U << 24;
constexpr auto digit_bits = [] {
  std::array<std::array<std::uint32_t, 256>, 4> tables{};
  for (std::size_t place = 0; place < 4; ++place) {
    tables[place].fill(not_a_digit);
    for (std::uint32_t digit = 0; digit < 64; ++digit) {
      tables[place][static_cast<unsigned char>(alphabet[digit])] = digit << (18 - 6 * place);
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
  for (std::size_t at = 0; at < bytes.size(); at += 3) {
    std::uint32_t bits = 0;
    for (std::size_t i = at; i < at + 3; ++i) {
      bits = bits << 8 | (i < bytes.size() ? static_cast<unsigned char>(bytes[i]) : 0U);
    }
    for (int shift = 18; shift >= 0; shift -= 6) *next++ = alphabet[bits >> shift & 63];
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

// Removes ".NUMBER" from the front.
template <class Number>
bool take_number(std::string_view& text, Number& number) {
  if (!text.starts_with('.')) return false;
  const auto result = std::from_chars(text.data() + 1, text.data() + text.size(), number);
  text.remove_prefix(static_cast<std::size_t>(result.ptr - text.data()));
  return result.ec == std::errc{};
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
  if (!stored.starts_with(magic)) return std::nullopt;
  stored.remove_prefix(magic.size());
  Head head;
  if (!take_number(stored, head.size) || !take_number(stored, head.stamp) ||
      !take_number(stored, head.set) || !stored.starts_with('.') || head.size > max_size) {
    return std::nullopt;
  }
  head.text = stored.substr(1);
  return head;
}

bool decode(std::string_view text, std::span<char>& missing) {
  const std::size_t whole = text_size(missing.size());
  const bool is_last = text.size() == whole;
  if (!is_last && (text.empty() || text.size() > whole || text.size() % 4 != 0)) return false;

  char* out = missing.data();
  std::uint32_t seen = 0;
  const char* group = text.data();
  for (std::size_t left = text.size() / 4; left > 0; --left, group += 4, out += 3) {
    const std::uint32_t bits =
        bits_of(group, 0) | bits_of(group, 1) | bits_of(group, 2) | bits_of(group, 3);
    seen |= bits;
    out[0] = static_cast<char>(bits >> 16);
    out[1] = static_cast<char>(bits >> 8);
    out[2] = static_cast<char>(bits);
  }
  std::uint32_t bits = 0;
  for (std::size_t place = 0; place < text.size() % 4; ++place) {
    bits |= bits_of(group, place);
    if (place > 0) *out++ = static_cast<char>(bits >> (24 - 8 * place));
  }
  missing = missing.subspan(static_cast<std::size_t>(out - missing.data()));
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
