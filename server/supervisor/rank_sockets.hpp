// Moves bytes between the ranks' PMI connections and the engine.
#pragma once

#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>

#include "server/engine/engine.hpp"
#include "server/io/watch_set.hpp"

namespace upmi::supervisor {

// Owns our ends of those connections. Used on the loop's thread.
class RankSockets {
 public:
  struct Hooks {
    std::function<void()> on_ready;  // Should call serve().
    // A client has asked for a connection, and the engine may not know yet that its rank runs.
    std::function<void()> before_connect;
  };

  RankSockets(io::Loop& loop, engine::Engine& engine, Hooks hooks);

  // For our end of a PMI_FD, before the rank can write to its own.
  static void ask_for_senders(int socket);
  // Call once the engine knows that the rank has started. `socket` is our end of its PMI_FD.
  void add(engine::ProcessId rank, Descriptor socket);
  // Returns the ranks' end. See libupmi/wire/connector.hpp.
  Descriptor open_connector();

  // Gives the engine one read from each socket that is ready, and calls `after_each` to let it
  // answer. Returns whether there may be more.
  bool serve(const std::function<void()>& after_each);

  void send(engine::Reply reply);

  // Gives the engine all that a rank has sent, for one that is dead or dying.
  void read_all(engine::ProcessId id);
  void close(engine::ProcessId id);

  // Whether the process that sent init is dying, while a wrapper around it may not be.
  bool speaker_is_dying(engine::ProcessId id);
  // Tells the engine that this process's sessions are over.
  void hang_up_speaker(engine::ProcessId id);
  void kill_speaker(engine::ProcessId id);

  // For a job that is being killed: nothing that the ranks send matters any more.
  void stop() { watched_.set_active(false); }
  void close_connector() { connector_.reset(); }

 private:
  struct Socket {
    Descriptor fd;
    Descriptor speaker;  // A pidfd, if init came from another process than the one we started.
    int speaker_pid = 0;
    int maker = 0;   // The pid of the client, if it came through the connector.
    int peeked = 0;  // Bytes that the engine has had, but that are still on the socket.
    std::uint32_t generation = 0;
    bool in_session = false;
    std::list<engine::Reply> unsent;  // While there are any, the socket is not read.
  };

  std::vector<Socket>& sockets_of(engine::ProcessId id);
  Socket& socket_of(engine::ConnectionId id);
  void watch(engine::ConnectionId id, Descriptor socket);
  void accept_some();
  void connect(engine::ProcessId rank, Descriptor socket);
  void read_all_of(engine::ConnectionId id);
  bool read_once(engine::ConnectionId id);
  void hang_up(engine::ConnectionId id);
  void end_turn(engine::ConnectionId id, bool at_end);
  void drop_peeked(Socket& socket);
  void follow_session(engine::ConnectionId id, int sender);
  void speaker_died(engine::ConnectionId id);
  bool try_send(Socket& socket, engine::Reply& reply);
  void flush(engine::ConnectionId id);

  engine::Engine& engine_;
  std::function<void()> before_connect_;
  std::deque<std::vector<Socket>> sockets_;  // By process, and then by number.
  Descriptor connector_;
  // Under an emulator, a rank's client can connect before the start of that rank is known.
  std::map<engine::ProcessId, Descriptor> early_connections_;
  std::unique_ptr<char[]> buffer_;
  io::WatchSet watched_;
};

}  // namespace upmi::supervisor
