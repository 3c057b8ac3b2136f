// The messages on the channel between the gate and upmi-pmix-server. Both are of one release.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "libupmi/base/text.hpp"
#include "server/engine/questions.hpp"
#include "server/io/channel.hpp"

namespace upmi::pmix {

// Open MPI 5 makes its job number from what precedes the "@" and from the number after it, so the
// numbers of these names never collide.
inline std::string namespace_name(std::string_view job, int nspace) {
  return nspace == 0 ? std::string(job) : concat(job, '@', nspace);
}

inline std::optional<int> namespace_number(std::string_view job, std::string_view name) {
  const int number = parse_number<int>(name.substr(name.rfind('@') + 1)).value_or(0);
  return number >= 0 && name == namespace_name(job, number) ? std::optional(number) : std::nullopt;
}

inline std::string server_name(std::string_view job) { return concat(job, "-server"); }

// The first message.
struct Setup {
  std::string release;
  std::string job;
  std::string directory;
  int host = 0;
  std::vector<std::string> host_names;  // By host number; no two are alike.
  int universe = 0;
  std::string transport_key;
};

// Is answered with Added.
struct AddNamespace {
  int nspace = 0;
  Placement placement;
  std::vector<Program> programs;  // Each has its directory.
  std::optional<RankId> parent;
  int first_node_rank = 0;
  bool oversubscribed = false;
  std::vector<std::vector<int>> cpus;  // By local rank; empty if the ranks are not bound.
};

// All of this host's ranks of the namespace have initialised, and so have its job info.
struct Initialised {
  int nspace = 0;
};

struct DropNamespace {
  int nspace = 0;
};

// Comes with a socket, on which a handshake follows.
struct NewClient {};

// Ends the collective that Collected told of.
struct Complete {
  std::uint64_t call = 0;
  engine::Outcome outcome = engine::Outcome::done;
  std::string data;
  std::uint32_t serial = 0;
};

// Is answered with an engine::Answer that has this host and ticket.
struct Fetch {
  RankId owner;
  int host = 0;
  std::uint64_t ticket = 0;
};

// Under ULFM: tell this host's ranks that a rank has died.
struct AnnounceDeath {
  RankId rank;
};

// The server sends this back, which proves that it still runs.
struct Echo {
  std::string failure;
};

// The ticket of an Answer is the call of its Asked.
using ToServer = std::variant<Setup, AddNamespace, DropNamespace, NewClient, Complete, Fetch, Echo,
                              engine::Answer, AnnounceDeath, Initialised>;

struct Added {
  std::string version;  // Of libpmix.
};

struct Failed {
  std::string why;
};

// This host's data for the one collective that the gate has passed on.
struct Collected {
  std::uint64_t call = 0;
  std::string data;
};

// A call of libpmix's that the engine has to answer.
struct Asked {
  std::uint64_t call = 0;
  RankId asker;  // libpmix does not say who has asked for a read.
  engine::Question question;
  std::optional<Duration> timeout;
};

// A rank has asked for something that upmi does not do.
struct Unserved {
  RankId asker;
  std::string what;
};

using FromServer = std::variant<Added, Failed, Collected, Asked, engine::Answer, Unserved, Echo>;

}  // namespace upmi::pmix
