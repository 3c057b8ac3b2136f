// One program's connection, on its way through the gate.
#pragma once

#include <sys/types.h>

#include <deque>
#include <map>
#include <optional>

#include "server/engine/engine.hpp"
#include "server/pmix/library.hpp"
#include "server/pmix/wire.hpp"

namespace upmi::pmix {

struct Connection {
  // A collective request, from its arrival to its reply.
  struct Call {
    std::string message;
    BarrierId wanted;
    std::optional<Duration> timeout;
    bool moves_data = false;
    bool entered = false;
    bool passed_on = false;
    bool answered = false;
  };

  // A get of a rank's data, likewise.
  struct Get {
    RankId owner;
    std::string message;
    engine::Patience patience;  // Its timeout counts from `since`.
    Duration since{};
    // Unless this is empty, a reply without it is held back until the owner's next commit.
    std::string awaited_key;
    std::uint32_t commits_seen = 0;
    std::optional<KnownReplies::Pending> for_others;  // Its reply will serve other readers too.
  };

  Connection(Descriptor socket, io::WatchSet& watched, std::uint32_t token)
      : number(token), client(std::move(socket), watched, token) {}

  void reply(std::string_view request, wire::Status status) {
    client.send(wire::reply(request, status, packing));
  }
  void pass_on(std::string message) { upstream.value().send(std::move(message)); }
  // libpmix would fail a collective that loses a member, so it learns of the end only after those.
  void finish_if_idle() {
    if (upstream && client.ended() && calls.empty()) upstream->finish();
  }

  std::uint32_t number;  // Its upstream has the next token.
  io::Stream client;
  ino_t clients_socket = 0;
  bool turned_away = false;
  bool muted = false;  // It has been refused, and is heard no more.

  // From the handshake on.
  std::optional<io::Stream> upstream;
  Library* library = nullptr;
  engine::ProcessId process = 0;
  RankId rank;
  std::uint32_t generation = 0;
  wire::Packing packing = wire::Packing::squashed;
  std::string version;
  bool welcomed = false;    // libpmix has accepted the handshake.
  bool in_session = false;  // It speaks for its rank: it has neither finalized nor closed.

  std::deque<Call> calls;
  std::map<std::uint32_t, Get> gets;  // By tag.
  std::set<std::uint32_t> commits;    // The tags of those that libpmix has yet to store.
};

using Connections = std::map<std::uint32_t, Connection>;

}  // namespace upmi::pmix
