// Reads values as libpmix packs them. Only wire.cpp uses this.
//
// Each call of libpmix's pack function writes a count and then that many items. A value has no
// size in front, so the only way past a value is to know the layout of its type.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <vector>

namespace upmi::pmix::wire {

// libpmix's numbers for the types. pmix_common.h has their names.
namespace type {
constexpr int undefined = 0, boolean = 1, string = 3, size = 4, pid = 5, plain_int = 6, int32 = 9,
              int64 = 10, plain_unsigned = 11, uint16 = 13, uint32 = 14, uint64 = 15, timeval = 18,
              proc = 22, info = 24, byte_object = 27, array = 39, envar = 46, endpoint = 55;
}

// A key with its value, which is still packed.
struct Entry {
  std::string_view key;
  std::int64_t type = type::undefined;
  std::string_view packed;
};

// After the first failure, ok() is false and every read gives zero or an empty text.
class Unpacker {
 public:
  Unpacker(std::string_view bytes, bool squashed) : rest_(bytes), squashed_(squashed) {}

  bool ok() const { return ok_; }
  bool has_more() const { return !rest_.empty(); }
  std::string_view rest() const { return rest_; }
  // `start` is an earlier result of rest().
  std::string_view read_since(std::string_view start) const {
    return start.substr(0, start.size() - rest_.size());
  }

  std::string_view bytes(std::uint64_t count) {
    require(count <= rest_.size());
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  std::uint64_t big_endian(std::size_t width) {
    std::uint64_t number = 0;
    for (const char byte : bytes(width)) number = number << 8 | static_cast<unsigned char>(byte);
    return number;
  }
  std::string_view until_nul() {
    const std::string_view text = bytes(rest_.find('\0'));
    bytes(1);
    return text;
  }

  std::int64_t number(std::int64_t of) {
    using namespace type;
    if (of == size || of == plain_int || of == plain_unsigned) {
      // Their width depends on the machine, so the full-width packing states it.
      const int usual = of == size ? uint64 : of == plain_int ? int32 : uint32;
      of = squashed_ ? usual : static_cast<int>(big_endian(2));
    }
    require(of == uint16 || of == int32 || of == uint32 || of == int64 || of == uint64);
    if (squashed_) {
      const std::uint64_t raw = varint();
      const bool has_sign = of == int32 || of == int64;  // The sign is the lowest bit.
      return static_cast<std::int64_t>(!has_sign ? raw : (raw & 1) != 0 ? ~(raw >> 1) : raw >> 1);
    }
    const std::uint64_t raw = big_endian(of == uint16 ? 2 : of == int32 || of == uint32 ? 4 : 8);
    return of == int32 ? static_cast<std::int32_t>(raw) : static_cast<std::int64_t>(raw);
  }
  std::string_view string() {
    const std::string_view with_nul = bytes(number(type::int32));
    return with_nul.substr(0, with_nul.find('\0'));
  }
  std::string_view byte_object() { return bytes(number(type::size)); }

  // Reads the count in front of a single item.
  Unpacker& one() {
    require(number(type::int32) == 1);
    return *this;
  }
  // Reads the length of a list, which is packed once by itself and again as the items' count.
  std::int64_t list_length() {
    const std::int64_t length = one().number(type::size);
    require(length == 0 || number(type::int32) == length);
    return length;
  }

  // These two stop at a value that they cannot read, and return the entries before that value.
  std::vector<Entry> attributes() {
    std::vector<Entry> entries;
    for (std::int64_t left = list_length(); left > 0 && ok_; --left) {
      const Entry next = entry(/*has_flags=*/true);
      if (ok_) entries.push_back(next);
    }
    return entries;
  }
  std::vector<Entry> remaining_entries() {
    std::vector<Entry> entries;
    while (has_more()) {
      const Entry next = one().entry(/*has_flags=*/false);
      if (ok_) entries.push_back(next);
    }
    return entries;
  }

 private:
  void require(bool condition) {
    ok_ &= condition;
    if (!ok_) rest_ = "";
  }

  std::uint64_t varint() {
    std::uint64_t raw = 0;
    for (int shift = 0;; shift += 7) {
      const std::uint64_t byte = big_endian(1);
      if (shift == 56) return raw | byte << shift;
      raw |= (byte & 0x7f) << shift;
      if (byte < 0x80) return raw;
    }
  }

  Entry entry(bool has_flags, int depth = 0) {
    const std::string_view key = string();
    if (has_flags) number(type::uint32);
    const std::int64_t of = number(type::uint16);
    const std::string_view from = rest_;
    skip(of, depth);
    return {key, of, read_since(from)};
  }

  // Fails for the few types that are left out, such as topologies and statistics.
  void skip(std::int64_t of, int depth) {
    constexpr int deepest = 16;
    require(depth < deepest);
    const auto is_one_of = [&](std::initializer_list<int> types) {
      return std::ranges::count(types, of) > 0;
    };
    const auto skip_parts = [&](std::initializer_list<int> parts) {
      for (const int part : parts) skip(part, depth + 1);
    };
    if (!ok_ || of == type::undefined) return;
    // The bare numbers are enumerations and other types that are packed like the named one.
    if (is_one_of({8, 36, 45, 58, 69})) return skip_parts({type::uint16});
    if (is_one_of({20, 35, 40})) return skip_parts({type::uint32});
    if (is_one_of({19, 57, 66, 67, 68})) return skip_parts({type::uint64});
    if (of == type::timeval) return skip_parts({type::int64, type::int64});
    if (of == type::proc) return skip_parts({type::string, type::uint32});
    if (of == type::envar) return skip_parts({type::string, type::string, type::boolean});
    if (of == type::endpoint) return skip_parts({type::string, type::string, type::byte_object});
    if (is_one_of({type::boolean, 2, 7, 12, 30, 31, 32, 33, 34, 37, 43, 50, 51})) {
      bytes(1);
    } else if (is_one_of({type::string, 16, 17, 52, 60})) {
      string();
    } else if (is_one_of({type::byte_object, 42, 59, 65})) {
      byte_object();
    } else if (of == type::info) {
      entry(/*has_flags=*/true, depth + 1);
    } else if (of == type::array) {
      const std::int64_t items = number(type::uint16);
      std::int64_t left = number(type::size);
      for (; left > 0 && ok_ && items != type::undefined; --left) skip(items, depth + 1);
    } else {
      number(of == type::pid ? number(type::uint16) : of);
    }
  }

  std::string_view rest_;
  bool squashed_;
  bool ok_ = true;
};

}  // namespace upmi::pmix::wire
