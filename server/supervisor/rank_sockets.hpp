// Moves bytes between the ranks' PMI sockets and the engine.
#pragma once

#include <deque>
#include <functional>
#include <list>
#include <memory>

#include "server/engine/engine.hpp"
#include "server/io/watch_set.hpp"

namespace upmi::supervisor {

class RankSockets {
 public:
  // `on_ready` should call serve().
  RankSockets(io::Loop& loop, engine::Engine& engine, std::function<void()> on_ready);

  void add(engine::ProcessId id, Descriptor socket);

  // Gives the engine one read from each socket that is ready, and calls `after_each` to let it
  // answer. Returns whether there may be more.
  bool serve(const std::function<void()>& after_each);

  void send(engine::Reply reply);

  // Gives the engine all that a rank has sent, for one that is dead or dying.
  void read_all(engine::ProcessId id);
  void close(engine::ProcessId id);

  // Whether the process that sent init is dying, while a wrapper around it may not be.
  bool speaker_is_dying(engine::ProcessId id) const;
  void kill_speaker(engine::ProcessId id) const;

  // For a job that is being killed: nothing that the ranks send matters any more.
  void stop() { watched_.set_active(false); }

 private:
  struct Socket {
    Descriptor fd;
    Descriptor speaker;  // A pidfd, if init came from another process than the one we started.
    int speaker_pid = 0;
    int peeked = 0;  // Bytes that the engine has had, but that are still on the socket.
    std::uint32_t generation = 0;
    bool in_session = false;
    std::list<engine::Reply> unsent;  // While there are any, the socket is not read.
  };

  bool read_once(engine::ProcessId id);
  void end_turn(engine::ProcessId id, bool at_end);
  void drop_peeked(Socket& socket);
  void follow_session(engine::ProcessId id, int sender);
  void speaker_died(engine::ProcessId id);
  bool try_send(Socket& socket, engine::Reply& reply);
  void flush(engine::ProcessId id);

  engine::Engine& engine_;
  std::deque<Socket> sockets_;
  std::unique_ptr<char[]> buffer_;
  io::WatchSet watched_;
};

}  // namespace upmi::supervisor
