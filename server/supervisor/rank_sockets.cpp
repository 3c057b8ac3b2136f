#include "server/supervisor/rank_sockets.hpp"

#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "libupmi/base/text.hpp"
#include "server/process/proc.hpp"

namespace upmi::supervisor {
namespace {

using engine::ProcessId;

constexpr std::size_t small_read = 4096;
constexpr std::size_t bulk_read = std::size_t{256} << 10;
constexpr std::uint32_t news = EPOLLIN | EPOLLRDHUP | EPOLLET;
// Since Linux 5.3; older headers lack them.
constexpr long pidfd_open_call = 434;
constexpr long pidfd_send_signal_call = 424;

std::uint32_t socket_token(ProcessId id) { return 2 * id; }
std::uint32_t speaker_token(ProcessId id) { return 2 * id + 1; }

ssize_t send_with_descriptors(int fd, const engine::Reply& reply) {
  iovec data{const_cast<char*>(reply.bytes.data()), reply.bytes.size()};
  alignas(cmsghdr) char control[CMSG_SPACE(wire::fast::max_segments * sizeof(int))] = {};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1, .msg_control = control};
  const std::size_t count = std::min(reply.attachments.size(), wire::fast::max_segments);
  message.msg_controllen = CMSG_SPACE(count * sizeof(int));
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  header->cmsg_len = CMSG_LEN(count * sizeof(int));
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  for (std::size_t i = 0; i < count; ++i) {
    const int attached = reply.attachments[i]->descriptor();
    std::memcpy(CMSG_DATA(header) + i * sizeof attached, &attached, sizeof attached);
  }
  return sendmsg(fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

}  // namespace

RankSockets::RankSockets(io::Loop& loop, engine::Engine& engine, std::function<void()> on_ready)
    : engine_(engine), buffer_(new char[bulk_read]), watched_(loop, std::move(on_ready)) {}

void RankSockets::add(ProcessId id, Descriptor socket) {
  if (static_cast<std::size_t>(id) >= sockets_.size()) sockets_.resize(id + 1);
  if (socket) watched_.add(socket.get(), socket_token(id), news);
  sockets_[id].fd = std::move(socket);
}

bool RankSockets::serve(const std::function<void()>& after_each) {
  epoll_event room[256];
  const auto ready = watched_.ready(room);
  for (const epoll_event& event : ready) {
    const auto id = static_cast<ProcessId>(event.data.u32 / 2);
    bool got_bytes = false;
    if (event.data.u32 == speaker_token(id)) {
      speaker_died(id);
    } else if (sockets_[id].unsent.empty()) {
      got_bytes = read_once(id);
    } else {
      flush(id);
    }
    after_each();
    if (got_bytes) end_turn(id, (event.events & EPOLLRDHUP) != 0);
  }
  return ready.size() == std::size(room);
}

void RankSockets::end_turn(ProcessId id, bool at_end) {
  Socket& socket = sockets_[id];
  if (!socket.fd || !socket.unsent.empty()) return;
  if (!engine_.process(id).on(Protocol::pmi).waiting) drop_peeked(socket);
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

bool RankSockets::read_once(ProcessId id) {
  Socket& socket = sockets_[id];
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
    close(id);
    engine_.hang_up(id);
    return false;
  }
  if (!bulk) socket.peeked = static_cast<int>(size);
  ucred sender{};
  if (const cmsghdr* header = CMSG_FIRSTHDR(&message);
      header && header->cmsg_type == SCM_CREDENTIALS) {
    std::memcpy(&sender, CMSG_DATA(header), sizeof sender);
  }
  engine_.receive(id, {buffer_.get(), static_cast<std::size_t>(size)}, sender.pid);
  follow_session(id, sender.pid);
  return true;
}

// A wrapper keeps the socket open when the program inside it dies, so watch the program.
void RankSockets::follow_session(ProcessId id, int sender) {
  Socket& socket = sockets_[id];
  const engine::Session& session = engine_.process(id).on(Protocol::pmi);
  if (session.active() == socket.in_session && session.generation == socket.generation) return;
  socket.in_session = session.active();
  socket.generation = session.generation;
  socket.speaker.reset();
  socket.speaker_pid = 0;
  if (!session.active() || sender == 0 || sender == engine_.process(id).pid) return;

  socket.speaker_pid = sender;
  const int pidfd = static_cast<int>(syscall(pidfd_open_call, sender, 0));
  if (pidfd < 0 && errno == ESRCH) return speaker_died(id);
  socket.speaker.reset(pidfd);
  if (socket.speaker) watched_.add(pidfd, speaker_token(id));
}

void RankSockets::speaker_died(ProcessId id) {
  const int speaker = sockets_[id].speaker_pid;
  if (speaker == 0) return;
  read_all(id);
  if (sockets_[id].speaker_pid != speaker) return;  // It finalized first.
  close(id);
  engine_.hang_up(id);
}

bool RankSockets::speaker_is_dying(ProcessId id) const {
  return sockets_[id].speaker_pid != 0 && process::is_dying(sockets_[id].speaker_pid);
}

void RankSockets::kill_speaker(ProcessId id) const {
  const Descriptor& speaker = sockets_[id].speaker;
  if (speaker) syscall(pidfd_send_signal_call, speaker.get(), SIGKILL, nullptr, 0);
}

void RankSockets::read_all(ProcessId id) {
  // More than a socket holds, yet an end to it if a child of the rank goes on writing.
  constexpr int most_reads = 256;
  for (int reads = 0; reads < most_reads; ++reads) {
    if (!read_once(id)) return;
  }
}

void RankSockets::close(ProcessId id) { sockets_[id] = {}; }

void RankSockets::send(engine::Reply reply) {
  const ProcessId id = reply.process;
  Socket& socket = sockets_[id];
  if (!socket.fd || (socket.unsent.empty() && try_send(socket, reply))) return;
  if (socket.unsent.empty()) watched_.change(socket.fd.get(), socket_token(id), EPOLLOUT);
  socket.unsent.push_back(std::move(reply));
}

// Returns whether the reply is done with. If not, it is cut down to what is left.
bool RankSockets::try_send(Socket& socket, engine::Reply& reply) {
  const ssize_t sent = reply.attachments.empty()
                           ? ::send(socket.fd.get(), reply.bytes.data(), reply.bytes.size(),
                                    MSG_DONTWAIT | MSG_NOSIGNAL)
                           : send_with_descriptors(socket.fd.get(), reply);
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

void RankSockets::flush(ProcessId id) {
  Socket& socket = sockets_[id];
  while (!socket.unsent.empty() && try_send(socket, socket.unsent.front()))
    socket.unsent.pop_front();
  if (socket.unsent.empty()) watched_.change(socket.fd.get(), socket_token(id), news);
}

}  // namespace upmi::supervisor
