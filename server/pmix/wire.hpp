// libpmix's messages, as far as the gate needs to read and write them. No function here has state
// or does I/O, and each accepts any bytes after a whole header.
//
// A message is a header and a body. The header has an index, a tag and the body's size, as 32-bit
// big-endian numbers; only in the handshake are they in the host's order. A reply has the tag of
// its request.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "libupmi/base/duration.hpp"

namespace upmi::pmix::wire {

constexpr std::size_t header_size = 16;
// The answer to a handshake that is accepted: a status and an index, with no header.
constexpr std::size_t welcome_size = 8;
constexpr std::uint32_t all_ranks = UINT32_MAX - 1;

enum class Status : int {  // libpmix has many more.
  success = 0,
  timeout = -24,
  bad_parameter = -27,
  not_found = -46,
  not_supported = -47,
  member_died = -200,  // PMIX_ERR_PROC_TERM_WO_SYNC
};

using Version = std::tuple<int, int, int>;
Version parse_version(std::string_view text);  // Such as "4.2.2rc1".
// This release changed the layout of the messages about groups.
constexpr Version new_groups{4, 2, 4};

// How one client writes its messages.
struct Dialect {
  Version version;
  bool squashed = true;  // Numbers are varints. Before libpmix 4 they have their full width.
};

struct Proc {
  std::string nspace;
  std::uint32_t rank = 0;
};

struct Handshake {
  Proc proc;
  std::string version;
  std::optional<Dialect> dialect;  // nullopt if upmi cannot read this client's messages.
};

// The values are libpmix's. Any other command goes to libpmix unread.
enum class Command : std::uint8_t {
  abort = 1,
  commit = 2,
  fence = 3,
  get = 4,
  finalize = 5,
  connect = 10,
  disconnect = 11,
  log = 16,
  construct = 24,
  destruct = 28,
};

// Its views point into the message that it was read from.
struct Request {
  std::string_view message;
  Command command{};
  std::vector<Proc> procs;  // A collective's members, or the owner of a get's key.
  std::string_view text;    // An abort's message, a group's name, a get's key, or a log's text.
  int code = 0;             // abort
  // The bytes that hold a group's name, and a collective's list of members. Empty if it has none.
  std::string_view packed_name;
  std::string_view packed_members;
  std::optional<Duration> timeout;
  std::vector<std::string_view> timeout_keys;
  bool collects = false;   // fence: it brings the members' data.
  bool may_wait = false;   // get: the owner may yet commit the key.
  bool to_stdout = false;  // log
  bool once = false;       // log: repeats of the text are to be dropped.
  // commit: the keys whose values are byte objects, with those bytes.
  std::vector<std::pair<std::string_view, std::string_view>> blobs;
};

// Both sizes include the header.
std::size_t handshake_size(std::string_view header);
std::size_t message_size(std::string_view header);
std::uint32_t tag_of(std::string_view header);

// Returns nullopt unless a plain client has sent it, as opposed to a tool.
std::optional<Handshake> read_handshake(std::string_view message);
// Returns nullopt if it is malformed before its attributes. Attributes are read up to the first
// whose type upmi does not know.
std::optional<Request> read_request(std::string_view message, const Dialect& dialect);
// Success, for a reply that does not begin with a status.
Status status_of(std::string_view reply, const Dialect& dialect);
// Whether the data in a get's reply are packed in a way that its client cannot read.
bool is_in_another_packing(std::string_view reply, const Dialect& dialect);
// Whether a get's reply certainly has no value of `owner` under `key`.
bool lacks_key(std::string_view reply, std::uint32_t owner, std::string_view key,
               const Dialect& dialect);

std::string reply_to(std::string_view request, Status status, const Dialect& dialect);
// The index and tag of `message`, with the body of `model`.
std::string with_body_of(std::string_view message, std::string_view model);

// Each replaces that part of a request, if the request has the part.
struct Changes {
  std::optional<std::string> name;
  std::optional<std::vector<Proc>> members;
};
// The request's message as libpmix is to get it. Its timeout has a key that libpmix ignores: the
// judge keeps that time for all hosts, and libpmix 4.2 crashes on the timeout of a group.
std::string for_libpmix(const Request& request, const Dialect& dialect,
                        const Changes& changes = {});

}  // namespace upmi::pmix::wire
