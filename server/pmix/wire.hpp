// As much of libpmix's wire as tells who waits in what. Every function takes any bytes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "libupmi/base/duration.hpp"

namespace upmi::pmix::wire {

constexpr std::size_t header_size = 16;
// What the server sends in answer to a handshake that it accepts: a status and an index.
constexpr std::size_t welcome_size = 8;
constexpr std::uint32_t all_ranks = UINT32_MAX - 1;

enum class Status : std::int8_t {
  success = 0,
  timeout = -24,
  bad_parameter = -27,
  not_found = -46,
  not_supported = -47,
};

// Libraries before version 4 write numbers at their full width.
enum class Packing : std::uint8_t { fixed, squashed };

struct Proc {
  std::string nspace;
  std::uint32_t rank = 0;
};

struct Handshake {
  Proc proc;
  std::string version;
  std::optional<Packing> packing;  // Nothing, for one that upmi does not know.
};

struct Request {
  enum class Kind : std::uint8_t {
    other,
    abort,
    commit,
    fence,
    get,
    finalize,
    connect,
    disconnect,
    log,
    construct,
    destruct,
  };

  Kind kind = Kind::other;
  std::vector<Proc> procs;  // The members, or the owner of a get.
  std::string text;         // An abort's message, a group's name, a get's key, or what is logged.
  int code = 0;             // Of an abort.
  std::optional<Duration> timeout;
  bool collects = false;   // A fence brings the members' data.
  bool may_wait = false;   // A get is for a key that its owner may yet commit.
  bool to_stdout = false;  // These two are of a log.
  bool once = false;
};

// `bytes` begins with a whole header. Both give the size with the header.
std::size_t handshake_size(std::string_view bytes);
std::size_t message_size(std::string_view bytes);
std::uint32_t tag_of(std::string_view message);

// Nothing, unless it is a plain client's.
std::optional<Handshake> read_handshake(std::string_view message);
// Nothing, if it is malformed in a part that upmi needs.
std::optional<Request> read_request(std::string_view message, Packing packing);

std::string welcome();
// Zero, for a reply that does not begin with a status.
int status_of(std::string_view reply, Packing packing);
std::string reply(std::string_view request, Status status, Packing packing);
// The header of `request`, with the body of `model`.
std::string with_body_of(std::string_view request, std::string_view model);
// The same, but any timeout is hidden from libpmix: the judge
// keeps it for all hosts, and 4.2 crashes on that of a group.
std::string for_libpmix(std::string_view request, std::string_view model);

// Whether "4.2.2rc1" is older than that release.
bool is_before(std::string_view version, std::tuple<int, int, int> release);

}  // namespace upmi::pmix::wire
