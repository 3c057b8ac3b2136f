// Keys and values are a program's own, and may look like any part of a message. So everything here
// is found by unpacking from the front, and never by searching.
#include "server/pmix/wire.hpp"

#include <algorithm>
#include <cstring>

#include "libupmi/base/text.hpp"
#include "server/pmix/unpacker.hpp"

namespace upmi::pmix::wire {
namespace {

constexpr std::size_t tag_offset = 4;
constexpr std::size_t size_offset = 8;

std::string pack_full_width(std::uint32_t number) {
  return {static_cast<char>(number >> 24), static_cast<char>(number >> 16),
          static_cast<char>(number >> 8), static_cast<char>(number)};
}

std::string pack_uint32(std::uint32_t number, bool squashed) {
  if (!squashed) return pack_full_width(number);
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes + static_cast<char>(number);
}

std::string pack_int32(std::int32_t number, bool squashed) {
  const auto bits = static_cast<std::uint32_t>(number);
  if (!squashed) return pack_full_width(bits);
  return pack_uint32(number < 0 ? ~bits << 1 | 1 : bits << 1, squashed);
}

std::string pack_string(std::string_view text, bool squashed) {
  return concat(pack_int32(static_cast<std::int32_t>(text.size() + 1), squashed), text, '\0');
}

std::string pack_procs(const std::vector<Proc>& procs, bool squashed) {
  const auto count = static_cast<std::int32_t>(procs.size());
  std::string bytes = pack_int32(1, squashed);
  // The count as a size, which at full width has its type and 64 bits.
  if (!squashed) append(bytes, '\0', static_cast<char>(type::uint64), pack_full_width(0));
  bytes += pack_uint32(count, squashed);
  if (count > 0) bytes += pack_int32(count, squashed);
  for (const Proc& proc : procs) {
    append(bytes, pack_string(proc.nspace, squashed), pack_uint32(proc.rank, squashed));
  }
  return bytes;
}

std::string with_body(std::string_view header, std::string_view body) {
  return concat(header.substr(0, size_offset),
                pack_full_width(static_cast<std::uint32_t>(body.size())), pack_full_width(0), body);
}

void read_group_name(Unpacker& in, Request& request) {
  const std::string_view start = in.rest();
  request.text = in.string();
  request.packed_name = in.read_since(start);
}

void read_members(Unpacker& in, Request& request) {
  const std::string_view start = in.rest();
  for (std::int64_t left = in.list_length(); left > 0 && in.ok(); --left) {
    request.procs.push_back(
        {std::string(in.string()), static_cast<std::uint32_t>(in.number(type::uint32))});
  }
  // A destruct packs its members even if there are none, which leaves their count.
  if (request.command == Command::destruct && request.procs.empty()) in.number(type::int32);
  request.packed_members = in.read_since(start);
}

void read_attributes(Unpacker& in, const Dialect& dialect, Request& request) {
  for (const Entry& entry : in.attributes()) {
    Unpacker value(entry.packed, dialect.squashed);
    // An attribute that has no value is true.
    const bool is_true =
        entry.type == type::undefined || (entry.type == type::boolean && entry.packed[0] != 0);
    if (entry.key == "pmix.collect") request.collects = is_true;
    if (entry.key == "pmix.immediate") request.may_wait = !is_true;
    if (entry.key == "pmix.log.agg") request.once = is_true;
    if (entry.key == "pmix.timeout") {
      request.timeout_keys.push_back(entry.key);
      const std::int64_t seconds = value.number(entry.type);
      if (seconds > 0 && seconds <= INT32_MAX) request.timeout = std::chrono::seconds{seconds};
    }
    const bool to_stdout = entry.key == "pmix.log.stdout" && request.text.empty();
    if (request.command == Command::log && entry.type == type::string &&
        (to_stdout || entry.key == "pmix.log.stderr")) {
      request.text = value.string();
      request.to_stdout = to_stdout;
    }
  }
}

// A commit has one buffer of entries for each scope.
void read_commit(Unpacker& in, const Dialect& dialect, Request& request) {
  while (in.has_more()) {
    in.one().bytes(1);  // The scope.
    in.one().bytes(1);  // The kind of buffer.
    for (const Entry& entry : Unpacker(in.byte_object(), dialect.squashed).remaining_entries()) {
      if (entry.type != type::byte_object) continue;
      request.blobs.emplace_back(entry.key, Unpacker(entry.packed, dialect.squashed).byte_object());
    }
  }
}

}  // namespace

Version parse_version(std::string_view text) {
  const auto next = [&] {
    const std::string_view part = take_until(text, '.');
    return parse_number<int>(part.substr(0, part.find_first_not_of("0123456789"))).value_or(0);
  };
  return {next(), next(), next()};
}

std::size_t handshake_size(std::string_view header) {
  std::uint32_t body = 0;
  std::memcpy(&body, header.data() + size_offset, sizeof body);
  return header_size + body;
}

std::size_t message_size(std::string_view header) {
  return header_size + Unpacker(header.substr(size_offset), false).big_endian(4);
}

std::uint32_t tag_of(std::string_view header) {
  return static_cast<std::uint32_t>(Unpacker(header.substr(tag_offset), false).big_endian(4));
}

std::optional<Handshake> read_handshake(std::string_view message) {
  Unpacker in(message.substr(header_size), false);
  in.until_nul();  // The way to check the credential that follows.
  in.bytes(in.big_endian(4));
  const bool is_client = in.big_endian(1) == 0;
  Handshake handshake;
  handshake.proc.nspace = in.until_nul();
  handshake.proc.rank = static_cast<std::uint32_t>(in.big_endian(4));
  handshake.version = in.until_nul();
  if (!in.ok() || !is_client) return std::nullopt;

  const std::string_view packing = in.until_nul();
  const bool squashed = packing == "v4" || packing == "v41";
  // A debugging mode puts a type before every value.
  const bool is_bare = in.big_endian(1) == 1;
  if (is_bare && (squashed || packing == "v21" || packing == "v3")) {
    handshake.dialect = Dialect{parse_version(handshake.version), squashed};
  }
  return handshake;
}

std::optional<Request> read_request(std::string_view message, const Dialect& dialect) {
  using enum Command;
  Unpacker in(message.substr(header_size), dialect.squashed);
  Request request{message};
  if (!in.has_more()) return request;  // A heartbeat.
  const Command command = request.command = static_cast<Command>(in.one().big_endian(1));

  // The fixed arguments come first.
  if (command == abort) {
    request.code = static_cast<int>(in.one().number(type::int32));
    request.text = in.one().string();
  }
  if (command == construct || command == destruct) read_group_name(in.one(), request);
  if (command == get) {
    request.procs.push_back({std::string(in.one().string()),
                             static_cast<std::uint32_t>(in.one().number(type::uint32))});
  }
  const bool lists_members = command == fence || command == connect || command == disconnect ||
                             command == construct ||
                             (command == destruct && dialect.version >= new_groups);
  if (lists_members) read_members(in, request);
  if (!in.ok()) return std::nullopt;

  if (command == commit) {
    read_commit(in, dialect, request);
  } else if (command == log) {
    if (dialect.version >= Version{3, 0, 0}) in.one().number(type::uint64);  // The time.
    read_attributes(in, dialect, request);                                   // What to log.
    read_attributes(in, dialect, request);                                   // How to log it.
  } else if (command == get) {
    request.may_wait = true;
    read_attributes(in, dialect, request);
    request.text = in.one().string();  // Clients before 3.2 send no key.
    // Keys that begin with "pmix" are the launcher's, and are there from the start.
    if (request.text.empty() || request.text.starts_with("pmix")) request.may_wait = false;
  } else if (lists_members || command == destruct) {
    read_attributes(in, dialect, request);
  }
  return request;
}

Status status_of(std::string_view reply, const Dialect& dialect) {
  Unpacker in(reply.substr(header_size), dialect.squashed);
  return static_cast<Status>(static_cast<int>(in.one().number(type::int32)));
}

bool is_in_another_packing(std::string_view reply, const Dialect& dialect) {
  Unpacker in(reply.substr(header_size), dialect.squashed);
  in.one().number(type::int32);
  return in.has_more() && !in.one().ok();
}

// After the status come byte objects. Each has the name of a process, and then entries.
bool lacks_key(std::string_view reply, std::uint32_t owner, std::string_view key,
               const Dialect& dialect) {
  const auto key_of = [&](const Entry& entry) {
    if (entry.key != "pmix.qual.val" || entry.type != type::array) return entry.key;
    // A value with qualifiers is an array of attributes, of which the first has the real key.
    Unpacker array(entry.packed, dialect.squashed);
    array.number(type::uint16);
    array.number(type::size);
    return array.string();
  };
  Unpacker in(reply.substr(header_size), dialect.squashed);
  in.one().number(type::int32);
  while (in.has_more()) {
    Unpacker data(in.one().byte_object(), dialect.squashed);
    data.one().string();
    if (data.number(type::uint32) != owner && data.ok()) continue;
    if (std::ranges::count(data.remaining_entries(), key, key_of) > 0 || !data.ok()) return false;
  }
  return in.ok();
}

std::string reply_to(std::string_view request, Status status, const Dialect& dialect) {
  return with_body(request, pack_int32(1, dialect.squashed) +
                                pack_int32(static_cast<int>(status), dialect.squashed));
}

std::string with_body_of(std::string_view message, std::string_view model) {
  return concat(message.substr(0, size_offset), model.substr(size_offset));
}

std::string for_libpmix(const Request& request, const Dialect& dialect, const Changes& changes) {
  std::string body;
  const char* copied = request.message.data() + header_size;
  const auto replace = [&](std::string_view old, std::string_view text) {
    body.append(copied, old.data()).append(text);
    copied = old.data() + old.size();
  };
  if (changes.name && !request.packed_name.empty()) {
    replace(request.packed_name, pack_string(*changes.name, dialect.squashed));
  }
  if (changes.members && !request.packed_members.empty()) {
    replace(request.packed_members, pack_procs(*changes.members, dialect.squashed));
  }
  for (const std::string_view key : request.timeout_keys) replace(key.substr(0, 4), "upmi");
  body.append(copied, request.message.data() + request.message.size());
  return with_body(request.message, body);
}

}  // namespace upmi::pmix::wire
