// The value encoding, version 1: any bytes under any key, in what every PMI server can carry.
//
// A value becomes base64url text without padding, cut at multiples of four characters into a head
// and as many further pieces as the server's limit needs:
//
//   upmi1<space><owner>-<name>                  upmi1.<size>.<stamp>.<set>.<text>
//   upmi1<space><owner>.<set>.<piece>-<name>    <text>                       piece = 1, 2, ...
//
// <space> is a letter (see Space). <name> is the key itself if that is short and plain; otherwise
// it is the key's 128-bit FNV-1a hash in hex, and <space> is in upper case. Numbers are decimal,
// except <set> and <piece> in a key, which are in base 36. A raw key has no <owner>.
//
// <stamp> is the number of the barrier that published the value. <set> keeps a new value's pieces
// apart from the old one's. Where a flat key must not be put twice, the head of a key's edition
// N > 0 goes under the second form, with N for <set> and 0 for <piece>.
//
// A rank's share of a collective also says which call it made. Its <set> is `call_mark` plus
// 8 * root + 2 * kind + whether a first locality came before; the kinds are barrier, allgather,
// locality and broadcast. A rank that has no share puts an empty one with `call_mark` added to its
// <stamp>. A plain barrier need put nothing, so a missing or stale share stands for that call.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace upmi::wire::value {

// Starts every key and every head of this format.
constexpr std::string_view magic = "upmi1";

// What a server must carry.
constexpr std::size_t min_key_limit = 63;
constexpr std::size_t min_value_limit = 127;

constexpr std::size_t max_size = std::size_t{16} << 20;

constexpr std::uint32_t call_mark = std::uint32_t{1} << 31;

enum class Space : char { rank = 'k', collective = 'c', raw = 'r' };

struct Name {
  Space space;
  int owner;  // negative in the raw space
  std::string_view key;
};

// Built in place, because a get must not allocate.
class FlatKey {
 public:
  explicit FlatKey(const Name& name, std::uint32_t set = 0, std::uint32_t piece = 0);

  // Followed by a NUL.
  std::string_view text() const { return {text_, size_}; }

 private:
  char text_[min_key_limit + 9];
  std::size_t size_;
};

struct Head {
  std::size_t size = 0;
  std::uint32_t stamp = 0;
  std::uint32_t set = 0;
  std::string_view text;
};

// The head, then the further pieces; none is longer than `limit`.
std::vector<std::string> encode(std::string_view bytes, std::uint32_t stamp, std::uint32_t set,
                                std::size_t limit);

std::optional<Head> parse_head(std::string_view stored);

// Decodes one piece's text into the front of `missing`, and leaves the rest there.
// False if the text is damaged, or does not bring the value closer to its end.
bool decode(std::string_view text, std::span<char>& missing);

// Whether a raw key or value can be stored as it is, where plain PMI clients can read it.
bool is_plain_key(std::string_view key, std::size_t limit);
bool is_plain_value(std::string_view text, std::size_t limit, std::string_view unsafe);

}  // namespace upmi::wire::value
