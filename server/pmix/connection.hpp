// One program's connection through the gate: its two sockets, and its unanswered requests.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "server/engine/actions.hpp"
#include "server/io/stream.hpp"
#include "server/pmix/known_replies.hpp"
#include "server/pmix/wire.hpp"

namespace upmi::pmix {

// A collective request, from its arrival to its reply. Only Collectives changes these.
struct CollectiveCall {
  enum class Stage : std::uint8_t {
    queued,     // The rank is still in an earlier collective that is like this one.
    held,       // The engine has the rank in the barrier. libpmix has not seen the request.
    passed_on,  // libpmix has it too.
    answered,   // libpmix has replied before the engine's release.
    released,   // The engine has released the barrier, and libpmix has yet to reply.
  };

  std::string message;
  BarrierId wanted;
  std::optional<Duration> timeout;
  bool collects = false;    // It is a fence that gives each member the data of all others.
  bool moves_data = false;  // Between hosts.
  Stage stage = Stage::queued;
  std::optional<wire::Status> failure;  // Of a released barrier. It replaces libpmix's reply.
};

// A get of a rank's data, from its arrival to its reply. Only Reads changes these.
struct OpenGet {
  RankId owner;
  std::string message;
  engine::Patience patience;  // Its timeout counts from `since`.
  Duration since{};
  // If not empty, a reply that lacks this key is dropped, and the get waits for another commit.
  std::string awaited_key;
  std::uint32_t commits_seen = 0;
  bool is_repeated = false;  // Because the last reply was in another packing.
  std::optional<KnownReplies::Pending> for_others;  // Its reply will serve other readers too.
};

// The Gate owns each Connection, reads both sockets and sets the stage. It drops the Connection
// once both sockets have ended, so other classes remember only its token.
struct Connection {
  enum class Stage : std::uint8_t {
    greeting,     // The handshake has yet to come.
    turned_away,  // Its next message closes the connection.
    in_session,   // It speaks for its rank.
    left,         // The program has finalized or hung up.
  };

  Connection(Descriptor socket, ino_t inode, io::WatchSet& watched, std::uint32_t its_token)
      : token(its_token), client(std::move(socket), watched, its_token), clients_inode(inode) {}

  bool in_session() const { return stage == Stage::in_session; }
  void reply(std::string_view request, wire::Status status) {
    client.send(wire::reply_to(request, status, dialect));
  }
  void pass_on(std::string_view request) { upstream.value().send(std::string(request)); }
  // libpmix would fail a collective that loses a member, so it learns of a hang-up only after
  // those.
  void finish_if_idle() {
    if (upstream && client.ended() && calls.empty()) upstream->finish();
  }

  std::uint32_t token;  // Even. The upstream socket has the next number.
  io::Stream client;
  ino_t clients_inode;  // Of the socket at the program's end.
  Stage stage = Stage::greeting;
  bool muted = false;  // The job is ending, and all that the program sends is dropped.

  // These are set when the session begins.
  std::optional<io::Stream> upstream;  // To libpmix.
  engine::ProcessId process = 0;
  RankId rank;
  std::uint32_t generation = 0;
  wire::Dialect dialect;
  std::string version;    // Of the program's libpmix.
  bool welcomed = false;  // libpmix has accepted the handshake.

  std::deque<CollectiveCall> calls;
  std::map<std::uint32_t, OpenGet> gets;  // By tag.
  std::set<std::uint32_t> commits;        // The tags of those that libpmix has yet to store.
};

using Connections = std::map<std::uint32_t, Connection>;  // By token.

}  // namespace upmi::pmix
