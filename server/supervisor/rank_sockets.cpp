#include "server/supervisor/rank_sockets.hpp"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "libupmi/base/errors.hpp"
#include "libupmi/base/sockets.hpp"
#include "libupmi/base/text.hpp"
#include "libupmi/wire/connector.hpp"
#include "server/engine/limits.hpp"
#include "server/process/proc.hpp"

namespace upmi::supervisor {
namespace {

using engine::ConnectionId;
using engine::ProcessId;

constexpr std::size_t small_read = 4096;
constexpr std::size_t bulk_read = std::size_t{256} << 10;
constexpr std::uint32_t news = EPOLLIN | EPOLLRDHUP | EPOLLET;
// Since Linux 5.3; older headers lack them.
constexpr long pidfd_open_call = 434;
constexpr long pidfd_send_signal_call = 424;

// A token holds the process, the connection's number, and whether it stands for the speaker.
constexpr int number_bits = 9;
static_assert(engine::limits::connections + 2 <= 1U << number_bits);
constexpr std::uint32_t connector_token = UINT32_MAX;
std::uint32_t socket_token(ConnectionId id) {
  return (static_cast<std::uint32_t>(id.process) << number_bits | id.number) << 1;
}
std::uint32_t speaker_token(ConnectionId id) { return socket_token(id) + 1; }
ConnectionId connection_in(std::uint32_t token) {
  return {static_cast<ProcessId>(token >> (number_bits + 1)),
          static_cast<int>(token >> 1 & ((1U << number_bits) - 1))};
}

}  // namespace

RankSockets::RankSockets(io::Loop& loop, engine::Engine& engine, Hooks hooks)
    : engine_(engine),
      before_connect_(std::move(hooks.before_connect)),
      buffer_(new char[bulk_read]),
      watched_(loop, std::move(hooks.on_ready)) {}

void RankSockets::ask_for_senders(int socket) {
  const int on = 1;
  setsockopt(socket, SOL_SOCKET, SO_PASSCRED, &on, sizeof on);
}

std::vector<RankSockets::Socket>& RankSockets::sockets_of(ProcessId id) {
  if (id >= std::ssize(sockets_)) sockets_.resize(id + 1);
  return sockets_[id];
}

RankSockets::Socket& RankSockets::socket_of(ConnectionId id) {
  std::vector<Socket>& own = sockets_of(id.process);
  if (id.number >= std::ssize(own)) own.resize(id.number + 1);
  return own[id.number];
}

void RankSockets::add(ProcessId rank, Descriptor socket) {
  watch(rank, std::move(socket));
  if (auto early = early_connections_.extract(rank)) connect(rank, std::move(early.mapped()));
}

void RankSockets::watch(ConnectionId id, Descriptor socket) {
  if (socket) watched_.add(socket.get(), socket_token(id), news);
  socket_of(id).fd = std::move(socket);
}

Descriptor RankSockets::open_connector() {
  auto [ours, theirs] = socket_pair(SOCK_DGRAM);
  connector_ = std::move(ours);
  watched_.add(connector_.get(), connector_token);
  return std::move(theirs);
}

// A client that is refused finds its connection closed.
void RankSockets::accept_some() {
  constexpr int most_in_a_turn = 64;
  for (int taken = 0; taken < most_in_a_turn; ++taken) {
    char text[64];
    Received got = receive_some(connector_.get(), text, MSG_DONTWAIT);
    if (got.size < 0) return;
    before_connect_();
    const auto address = wire::connector::parse({text, static_cast<std::size_t>(got.size)});
    const engine::Process* rank =
        address ? engine_.roster().find({address->nspace, address->rank}) : nullptr;
    if (rank == nullptr || rank->exit || rank->disowned) continue;
    if (got.attached.empty() && got.lost_attached) {
      const SystemError error(concat("take a connection from ", describe(rank->id)), EMFILE);
      engine_.report(engine::Fact::launcher_failed,
                     {CauseKind::launcher_failed, 1, explain(error), engine_.roster().host_name});
    }
    if (got.attached.size() != 1) continue;
    if (rank->started) {
      connect(rank->index, std::move(got.attached.front()));
    } else {
      early_connections_[rank->index] = std::move(got.attached.front());
    }
  }
}

void RankSockets::connect(ProcessId rank, Descriptor socket) {
  const int maker = maker_of(socket.get());
  if (maker == 0) return;
  // The end of the rank's last program may still be unread, or that of its PMI_FD.
  if (engine_.process(rank).speaker != maker) read_all(rank);
  if (const std::optional<ConnectionId> id = engine_.connect(rank)) {
    socket_of(*id) = {.maker = maker};
    watch(*id, std::move(socket));
  }
}

bool RankSockets::serve(const std::function<void()>& after_each) {
  epoll_event room[256];
  const auto ready = watched_.ready(room);
  for (const epoll_event& event : ready) {
    const ConnectionId id = connection_in(event.data.u32);
    bool got_bytes = false;
    if (event.data.u32 == connector_token) {
      accept_some();
    } else if (event.data.u32 == speaker_token(id)) {
      // The event may be for an earlier speaker: see WatchSet.
      pollfd speaker{socket_of(id).speaker.get(), POLLIN, 0};
      if (poll(&speaker, 1, 0) > 0) speaker_died(id);
    } else if (socket_of(id).unsent.empty()) {
      got_bytes = read_once(id);
    } else {
      flush(id);
    }
    after_each();
    if (got_bytes) end_turn(id, (event.events & EPOLLRDHUP) != 0);
  }
  return ready.size() == std::size(room);
}

void RankSockets::end_turn(ConnectionId id, bool at_end) {
  Socket& socket = socket_of(id);
  if (!socket.fd || !socket.unsent.empty()) return;
  if (!engine_.session(id).waiting) drop_peeked(socket);
  int queued = 0;
  // Only news is reported, so what is left needs another turn.
  if (at_end || ioctl(socket.fd.get(), FIONREAD, &queued) != 0 || queued > socket.peeked) {
    watched_.change(socket.fd.get(), socket_token(id), news);
  }
}

// Taking bytes off a socket wakes their sender, who by then sleeps until the reply. So a request is
// only peeked at, and taken off once the reply has woken the rank anyway.
void RankSockets::drop_peeked(Socket& socket) {
  if (socket.peeked == 0) return;
  recv(socket.fd.get(), buffer_.get(), std::exchange(socket.peeked, 0), MSG_DONTWAIT);
}

bool RankSockets::read_once(ConnectionId id) {
  Socket& socket = socket_of(id);
  if (!socket.fd) return false;
  drop_peeked(socket);
  const bool bulk = engine_.expects_bulk(id);
  iovec data{buffer_.get(), bulk ? bulk_read : small_read};
  // No room for descriptors: the kernel closes any that a rank sends.
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(ucred))];
  msghdr message{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
  const ssize_t size = recvmsg(socket.fd.get(), &message, MSG_DONTWAIT | (bulk ? 0 : MSG_PEEK));
  if (size < 0 && errno == EAGAIN) return false;
  if (size <= 0) {
    hang_up(id);
    return false;
  }
  if (!bulk) socket.peeked = static_cast<int>(size);
  ucred sender{.pid = socket.maker};
  if (const cmsghdr* header = CMSG_FIRSTHDR(&message);
      header && header->cmsg_type == SCM_CREDENTIALS) {
    std::memcpy(&sender, CMSG_DATA(header), sizeof sender);
  }
  engine_.receive(id, {buffer_.get(), static_cast<std::size_t>(size)}, sender.pid);
  follow_session(id, sender.pid);
  return true;
}

// A wrapper keeps the socket open when the program inside it dies, so watch the program.
void RankSockets::follow_session(ConnectionId id, int sender) {
  Socket& socket = socket_of(id);
  const engine::Session& session = engine_.session(id);
  if (session.active() == socket.in_session && session.generation == socket.generation) return;
  socket.in_session = session.active();
  socket.generation = session.generation;
  socket.speaker.reset();
  socket.speaker_pid = 0;
  if (!session.active() || sender == 0 || sender == engine_.process(id.process).pid) return;

  socket.speaker_pid = sender;
  const int pidfd = static_cast<int>(syscall(pidfd_open_call, sender, 0));
  if (pidfd < 0 && errno == ESRCH) return speaker_died(id);
  socket.speaker.reset(pidfd);
  if (socket.speaker) watched_.add(pidfd, speaker_token(id));
}

void RankSockets::speaker_died(ConnectionId id) {
  const int speaker = socket_of(id).speaker_pid;
  if (speaker == 0) return;
  read_all_of(id);
  if (socket_of(id).speaker_pid == speaker) hang_up(id);  // Unless it finalized first.
}

void RankSockets::hang_up(ConnectionId id) {
  socket_of(id) = {};
  engine_.hang_up(id);
}

bool RankSockets::speaker_is_dying(ProcessId id) {
  return std::ranges::any_of(sockets_of(id), [](const Socket& each) {
    return each.speaker_pid != 0 && process::is_dying(each.speaker_pid);
  });
}

void RankSockets::hang_up_speaker(ProcessId id) {
  for (int number = 0; number < std::ssize(sockets_of(id)); ++number) {
    if (socket_of({id, number}).speaker_pid != 0) engine_.hang_up({id, number});
  }
}

void RankSockets::kill_speaker(ProcessId id) {
  for (const Socket& each : sockets_of(id)) {
    if (each.speaker) syscall(pidfd_send_signal_call, each.speaker.get(), SIGKILL, nullptr, 0);
  }
}

void RankSockets::read_all(ProcessId id) {
  for (int number = 0; number < std::ssize(sockets_of(id)); ++number) read_all_of({id, number});
}

void RankSockets::read_all_of(ConnectionId id) {
  // More than a socket holds, yet an end to it if a child of the rank goes on writing.
  constexpr int most_reads = 256;
  for (int reads = 0; reads < most_reads; ++reads) {
    if (!read_once(id)) return;
  }
}

void RankSockets::close(ProcessId id) { sockets_of(id).clear(); }

void RankSockets::send(engine::Reply reply) {
  const ConnectionId id(reply.process, reply.connection);
  Socket& socket = socket_of(id);
  if (!socket.fd || (socket.unsent.empty() && try_send(socket, reply))) return;
  if (socket.unsent.empty()) watched_.change(socket.fd.get(), socket_token(id), EPOLLOUT);
  socket.unsent.push_back(std::move(reply));
}

// Returns whether the reply is done with. If not, it is cut down to what is left.
bool RankSockets::try_send(Socket& socket, engine::Reply& reply) {
  static_assert(wire::fast::max_segments <= max_attached);
  std::vector<int> attached;
  attached.reserve(reply.attachments.size());
  for (const auto& each : reply.attachments) attached.push_back(each->descriptor());
  const ssize_t sent = send_some(socket.fd.get(), reply.bytes, attached);
  if (sent >= 0) {
    drop_peeked(socket);
    reply.bytes.erase(0, sent);
    reply.attachments.clear();
    return reply.bytes.empty();
  }
  // Too many descriptors are in flight until other ranks have read theirs.
  if (errno == EAGAIN || errno == ETOOMANYREFS) return false;
  if (errno != EPIPE && errno != ECONNRESET) {
    throw SystemError("answer " + describe(engine_.process(reply.process).id));
  }
  return true;
}

void RankSockets::flush(ConnectionId id) {
  Socket& socket = socket_of(id);
  while (!socket.unsent.empty() && try_send(socket, socket.unsent.front()))
    socket.unsent.pop_front();
  if (socket.unsent.empty()) watched_.change(socket.fd.get(), socket_token(id), news);
}

}  // namespace upmi::supervisor
