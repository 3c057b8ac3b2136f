// A message is a header and a body. The header has an index, a tag and the body's size, as 32-bit
// big-endian numbers; only in the handshake are they in the host's order. The body is a row of
// packed arrays, each its length and then its items.
#include "server/pmix/wire.hpp"

#include <algorithm>
#include <cstring>

#include "libupmi/base/text.hpp"

namespace upmi::pmix::wire {
namespace {

using Kind = Request::Kind;

constexpr std::size_t tag_offset = 4;
constexpr std::size_t size_offset = 8;
constexpr std::string_view timeout_key = "pmix.timeout";

// libpmix's numbers for the types.
enum Type : std::uint8_t {
  undefined = 0,
  boolean = 1,
  text = 3,
  size = 4,
  plain_int = 6,
  int32 = 9,
  int64 = 10,
  plain_unsigned = 11,
  uint16 = 13,
  uint32 = 14,
  uint64 = 15,
};

std::uint64_t big_endian(std::string_view bytes) {
  std::uint64_t number = 0;
  for (const char byte : bytes) number = number << 8 | static_cast<unsigned char>(byte);
  return number;
}

std::string big_endian(std::uint32_t number) {
  return {static_cast<char>(number >> 24), static_cast<char>(number >> 16),
          static_cast<char>(number >> 8), static_cast<char>(number)};
}

std::string pack_int32(std::int32_t number, Packing packing) {
  if (packing == Packing::fixed) return big_endian(static_cast<std::uint32_t>(number));
  std::string bytes;
  auto rest = static_cast<std::uint32_t>(number < 0 ? ~number : number) << 1 | (number < 0 ? 1 : 0);
  for (; rest >= 0x80; rest >>= 7) bytes += static_cast<char>(rest | 0x80);
  return bytes + static_cast<char>(rest);
}

// After the first failure it gives only zeros and empty texts.
class Reader {
 public:
  Reader(std::string_view bytes, Packing packing) : rest_(bytes), packing_(packing) {}

  bool ok() const { return ok_; }
  std::string_view rest() const { return rest_; }

  std::string_view bytes(std::uint64_t count) {
    ok_ &= count <= rest_.size();
    const std::string_view taken = ok_ ? rest_.substr(0, count) : "";
    rest_.remove_prefix(ok_ ? taken.size() : rest_.size());
    return taken;
  }

  std::string_view until_nul() {
    const std::string_view taken = bytes(rest_.find('\0'));
    bytes(1);
    return taken;
  }

  std::int64_t number(std::int64_t type) {
    if (type == size || type == plain_int || type == plain_unsigned) {
      // Their width depends on the machine, so the fixed packing says it.
      const Type usual = type == size ? uint64 : type == plain_int ? int32 : uint32;
      type = packing_ == Packing::fixed ? static_cast<std::int64_t>(big_endian(bytes(2)))
                                        : std::int64_t{usual};
    }
    ok_ &= type == uint16 || type == int32 || type == uint32 || type == int64 || type == uint64;
    if (packing_ == Packing::squashed) {
      const std::uint64_t raw = squashed();
      const bool has_sign = type == int32 || type == int64;
      return static_cast<std::int64_t>(!has_sign ? raw : (raw & 1) != 0 ? ~(raw >> 1) : raw >> 1);
    }
    const std::size_t width = type == uint16 ? 2 : type == int32 || type == uint32 ? 4 : 8;
    const std::uint64_t raw = big_endian(bytes(width));
    return type == int32 ? static_cast<std::int32_t>(raw) : static_cast<std::int64_t>(raw);
  }

  std::string_view string() {
    const std::string_view with_nul = bytes(number(int32));
    return with_nul.substr(0, with_nul.find('\0'));
  }

  Reader& one() {
    ok_ &= number(int32) == 1;
    return *this;
  }

  std::vector<Proc> procs() {
    const std::int64_t count = one().number(size);
    std::vector<Proc> list;
    ok_ &= count == 0 || number(int32) == count;
    while (ok_ && std::ssize(list) < count) {
      const std::string_view nspace = string();
      list.push_back({std::string(nspace), static_cast<std::uint32_t>(number(uint32))});
    }
    return list;
  }

  // Stands at the value of that attribute, and returns its type. Values of many types may come
  // before it, so it is found by its key, and not by unpacking them.
  std::optional<std::int64_t> find(std::string_view key) {
    const std::string packed =
        concat(pack_int32(static_cast<int>(key.size()) + 1, packing_), key, '\0');
    const std::size_t place = rest_.find(packed);
    if (place == std::string_view::npos) return std::nullopt;
    bytes(place + packed.size());
    number(uint32);  // Its flags.
    return number(uint16);
  }

 private:
  std::uint64_t squashed() {
    std::uint64_t raw = 0;
    for (int shift = 0;; shift += 7) {
      const std::uint64_t byte = big_endian(bytes(1));
      if (shift == 56) return raw | byte << shift;
      raw |= (byte & 0x7f) << shift;
      if (byte < 0x80) return raw;
    }
  }

  std::string_view rest_;
  Packing packing_;
  bool ok_ = true;
};

// An attribute that has no value is true.
bool flag_in(Reader reader, std::string_view key) {
  const auto type = reader.find(key);
  return type == undefined || (type == boolean && big_endian(reader.bytes(1)) != 0);
}

std::optional<std::string_view> text_in(Reader reader, std::string_view key) {
  if (reader.find(key) != text) return std::nullopt;
  return reader.string();
}

std::optional<Duration> timeout_in(Reader reader) {
  const auto type = reader.find(timeout_key);
  const std::int64_t seconds = type ? reader.number(*type) : 0;
  if (!reader.ok() || seconds <= 0 || seconds > INT32_MAX) return std::nullopt;
  return std::chrono::seconds{seconds};
}

// The key ends the message. Those that begin with "pmix" are the launcher's, and come at once.
std::string_view users_key(std::string_view tail, Packing packing) {
  constexpr std::size_t longest_key = 512;
  if (!tail.ends_with('\0')) return {};
  for (std::size_t size = 2; size <= std::min(tail.size(), longest_key); ++size) {
    const std::string lead = pack_int32(1, packing) + pack_int32(static_cast<int>(size), packing);
    if (tail.substr(0, tail.size() - size).ends_with(lead)) {
      const std::string_view key = tail.substr(tail.size() - size, size - 1);
      return key.starts_with("pmix") ? std::string_view() : key;
    }
  }
  return {};
}

Kind kind_of(std::uint64_t command) {
  constexpr std::pair<std::uint64_t, Kind> known[] = {
      {1, Kind::abort},      {2, Kind::commit},   {3, Kind::fence},       {4, Kind::get},
      {5, Kind::finalize},   {10, Kind::connect}, {11, Kind::disconnect}, {16, Kind::log},
      {24, Kind::construct}, {28, Kind::destruct}};
  for (const auto& [number, kind] : known) {
    if (number == command) return kind;
  }
  return Kind::other;
}

}  // namespace

std::size_t handshake_size(std::string_view bytes) {
  std::uint32_t body = 0;
  std::memcpy(&body, bytes.data() + size_offset, sizeof body);
  return header_size + body;
}

std::size_t message_size(std::string_view bytes) {
  return header_size + big_endian(bytes.substr(size_offset, 4));
}

std::uint32_t tag_of(std::string_view message) {
  return static_cast<std::uint32_t>(big_endian(message.substr(tag_offset, 4)));
}

std::optional<Handshake> read_handshake(std::string_view message) {
  Reader reader(message, Packing::fixed);
  reader.bytes(header_size);
  reader.until_nul();  // The way to check the credential that follows.
  reader.bytes(reader.number(uint32));
  const bool is_client = big_endian(reader.bytes(1)) == 0;
  Handshake handshake;
  handshake.proc.nspace = reader.until_nul();
  handshake.proc.rank = static_cast<std::uint32_t>(reader.number(uint32));
  handshake.version = reader.until_nul();
  if (!reader.ok() || !is_client) return std::nullopt;

  const std::string_view packing = reader.until_nul();
  // A debugging mode puts a type before every value.
  const bool is_bare = big_endian(reader.bytes(1)) == 1;
  if (is_bare && (packing == "v4" || packing == "v41")) handshake.packing = Packing::squashed;
  if (is_bare && (packing == "v21" || packing == "v3")) handshake.packing = Packing::fixed;
  return handshake;
}

std::optional<Request> read_request(std::string_view message, Packing packing) {
  Reader reader(message, packing);
  reader.bytes(header_size);
  // A heartbeat has no body.
  if (reader.ok() && reader.rest().empty()) return Request{};
  Request request{kind_of(big_endian(reader.one().bytes(1)))};
  switch (request.kind) {
    case Kind::abort:
      request.code = static_cast<int>(reader.one().number(int32));
      request.text = reader.one().string();
      break;
    case Kind::get:
      request.procs = {{std::string(reader.one().string())}};
      request.procs.front().rank = static_cast<std::uint32_t>(reader.one().number(uint32));
      request.text = users_key(reader.rest(), packing);
      request.may_wait = !request.text.empty() && !flag_in(reader, "pmix.immediate");
      request.timeout = timeout_in(reader);
      break;
    case Kind::log: {
      const auto to_stderr = text_in(reader, "pmix.log.stderr");
      const auto to_stdout = text_in(reader, "pmix.log.stdout");
      request.text = to_stderr.value_or(to_stdout.value_or(""));
      request.to_stdout = !to_stderr;
      request.once = flag_in(reader, "pmix.log.agg");
      break;
    }
    // Only newer libraries list the members of a group that they destruct.
    case Kind::destruct:
    case Kind::construct:
      request.text = reader.one().string();
      [[fallthrough]];
    case Kind::fence:
    case Kind::connect:
    case Kind::disconnect:
      if (request.kind != Kind::destruct) request.procs = reader.procs();
      request.collects = flag_in(reader, "pmix.collect");
      request.timeout = timeout_in(reader);
      break;
    default:
      break;
  }
  return reader.ok() ? std::optional(std::move(request)) : std::nullopt;
}

std::string welcome() { return std::string(welcome_size, '\0'); }

int status_of(std::string_view reply, Packing packing) {
  Reader reader(reply, packing);
  reader.bytes(header_size);
  return static_cast<int>(reader.one().number(int32));
}

std::string reply(std::string_view request, Status status, Packing packing) {
  const std::string body = pack_int32(1, packing) + pack_int32(static_cast<int>(status), packing);
  return concat(request.substr(0, size_offset), big_endian(static_cast<std::uint32_t>(body.size())),
                big_endian(0U), body);
}

std::string with_body_of(std::string_view request, std::string_view model) {
  return concat(request.substr(0, size_offset), model.substr(size_offset));
}

std::string for_libpmix(std::string_view request, std::string_view model) {
  std::string message = with_body_of(request, model);
  const std::size_t key = message.find(concat(timeout_key, '\0'), header_size);
  if (key != std::string::npos) message.replace(key, 4, "upmi");
  return message;
}

bool is_before(std::string_view version, std::tuple<int, int, int> release) {
  const auto next = [&] {
    const std::string_view part = take_until(version, '.');
    return parse_number<int>(part.substr(0, part.find_first_not_of("0123456789"))).value_or(0);
  };
  return std::tuple{next(), next(), next()} < release;
}

}  // namespace upmi::pmix::wire
