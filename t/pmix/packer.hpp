// Writes messages as libpmix does. It shares no code with the gate's reader.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

#include "libupmi/base/text.hpp"
#include "server/pmix/wire.hpp"

namespace upmi::test {

inline std::string full_width(std::uint64_t number, int width) {
  std::string bytes;
  while (width-- > 0) bytes += static_cast<char>(number >> (8 * width));
  return bytes;
}

inline std::string with_header(std::string_view body, std::uint32_t tag = 100) {
  return concat(full_width(0, 4), full_width(tag, 4), full_width(body.size(), 4), full_width(0, 4),
                body);
}

struct Greeting {
  std::string nspace = "job";
  std::uint32_t rank = 0;
  std::string version = "4.2.2";
  std::string packing = "v41";
  std::string security = "native";
  char role = 0;         // A plain client.
  char buffer_kind = 1;  // Values have no type in front.

  std::string message() const {
    const std::uint32_t ids[] = {geteuid(), getegid()};
    const std::string_view credential(reinterpret_cast<const char*>(ids), sizeof ids);
    std::string bytes = with_header(concat(security, '\0', full_width(sizeof ids, 4), credential,
                                           role, nspace, '\0', full_width(rank, 4), version, '\0',
                                           packing, '\0', buffer_kind, "hash", '\0'));
    const std::size_t size = bytes.size() - pmix::wire::header_size;
    const auto in_host_order = static_cast<std::uint32_t>(size);
    std::memcpy(bytes.data() + 8, &in_host_order, sizeof in_host_order);
    return bytes;
  }
};

struct Packer {
  using List = std::vector<std::string>;

  pmix::wire::Dialect dialect{{4, 2, 2}};

  std::string natural(std::uint64_t number, int width) const {
    if (!dialect.squashed) return full_width(number, width);
    std::string bytes;
    for (; number >= 128; number /= 128) bytes += static_cast<char>(128 + number % 128);
    return bytes + static_cast<char>(number);
  }
  std::string int32(int number) const {
    if (!dialect.squashed) return full_width(static_cast<std::uint32_t>(number), 4);
    return natural(number < 0 ? -2 * number - 1 : 2 * number, 4);
  }
  std::string type(int number) const { return natural(number, 2); }
  std::string size(std::size_t number) const {
    return (dialect.squashed ? "" : type(15)) + natural(number, 8);
  }
  std::string string(std::string_view text) const {
    return concat(int32(static_cast<int>(text.size()) + 1), text, '\0');
  }
  std::string bytes(std::string_view data) const { return concat(size(data.size()), data); }
  std::string proc(std::uint32_t rank) const { return string("job") + natural(rank, 4); }
  std::string one(std::string_view item) const { return concat(int32(1), item); }
  std::string list(const List& items) const {
    std::string all = one(size(items.size()));
    if (!items.empty()) all += int32(static_cast<int>(items.size()));
    for (const std::string& item : items) all += item;
    return all;
  }

  // Values, each with its type.
  std::string flag(bool value) const { return type(1) + static_cast<char>(value); }
  std::string text(std::string_view value) const { return type(3) + string(value); }
  std::string integer(int value) const {
    return type(6) + (dialect.squashed ? "" : type(9)) + int32(value);
  }
  std::string blob(std::string_view value) const { return type(27) + bytes(value); }
  std::string array(int of, const List& items) const {
    std::string all = type(39) + type(of) + size(items.size());
    for (const std::string& item : items) all += item;
    return all;
  }

  std::string attribute(std::string_view key, std::string_view value) const {
    return concat(string(key), natural(0, 4), value);
  }
  std::string timeout(int seconds) const { return attribute("pmix.timeout", integer(seconds)); }
  std::string entry(std::string_view key, std::string_view value) const {
    return one(concat(string(key), value));
  }

  // The bodies of messages.
  std::string command(char number) const { return one(std::string(1, number)); }
  std::string abort(int code, std::string_view why) const {
    return command(1) + one(int32(code)) + one(string(why)) + list({});
  }
  std::string commit(std::string_view entries) const {
    return command(2) + one("\1") + one("\1" + bytes(entries));
  }
  std::string fence(const List& attributes = {}) const {
    return command(3) + list({proc(pmix::wire::all_ranks)}) + list(attributes);
  }
  std::string get(std::uint32_t owner, std::string_view key, const List& attributes = {}) const {
    return command(4) + one(string("job")) + one(natural(owner, 4)) + list(attributes) +
           one(string(key));
  }
  std::string finalize() const { return command(5); }
  std::string log(const List& data, const List& directives = {}) const {
    const bool has_time = std::get<0>(dialect.version) >= 3;
    return command(16) + (has_time ? one(natural(1700000000, 8)) : "") + list(data) +
           list(directives);
  }
  std::string data_of(std::uint32_t owner, std::string_view entries) const {
    return one(bytes(concat(one(proc(owner)), entries)));
  }
};

}  // namespace upmi::test
