#include "server/io/stream.hpp"

#include <sys/socket.h>

#include "server/io/channel.hpp"

namespace upmi::io {

Stream::Stream(Descriptor socket, WatchSet& watched, std::uint32_t token)
    : socket_(std::move(socket)), watched_(watched), token_(token) {
  watched_.add(socket_.get(), token_, events_);
}

bool Stream::receive() {
  if (ended()) return false;
  in_.erase(0, std::exchange(taken_, 0));
  if (in_.empty()) std::string().swap(in_);
  char block[std::size_t{64} << 10];
  const ssize_t size = recv(socket_.get(), block, sizeof block, MSG_DONTWAIT);
  if (size > 0) in_.append(block, size);
  if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR)) close();
  return size > 0;
}

std::string_view Stream::take(std::size_t size) {
  const std::string_view taken = received().substr(0, size);
  taken_ += taken.size();
  return taken;
}

std::optional<std::string_view> Stream::take_frame() {
  const auto body = first_frame(received());
  if (body) take(sizeof(FrameSize) + body->size());
  return body;
}

void Stream::send(std::string bytes, Descriptor attached) {
  if (ended() || finishing_) return;
  backlog_ += bytes.size();
  out_.push_back({std::move(bytes), std::move(attached)});
  if (out_.size() == 1) flush();
}

void Stream::flush() {
  while (writing_ && !out_.empty()) {
    Piece& piece = out_.front();
    const std::string_view rest = std::string_view(piece.bytes).substr(piece.sent);
    const int attached = piece.attached.get();
    const ssize_t sent = send_some(socket_.get(), rest, {&attached, attached < 0 ? 0U : 1U});
    // Too many descriptors are in flight until the peer has read some.
    if (sent < 0 && (errno == EAGAIN || errno == ETOOMANYREFS)) break;
    const std::size_t done = sent < 0 ? rest.size() : sent;
    piece.attached.reset();
    piece.sent += done;
    backlog_ -= done;
    if (piece.sent == piece.bytes.size()) out_.pop_front();
  }
  if (finishing_ && out_.empty() && socket_) shutdown(socket_.get(), SHUT_WR);
  watch();
}

void Stream::finish() {
  if (!std::exchange(finishing_, true)) flush();
}

void Stream::close() {
  socket_.reset();
  out_.clear();
  backlog_ = 0;
}

void Stream::set_reading(bool reading) {
  reading_ = reading;
  watch();
}

void Stream::set_writing(bool writing) {
  if (std::exchange(writing_, writing) != writing) flush();
}

void Stream::watch() {
  const std::uint32_t events =
      (reading_ ? EPOLLIN : 0U) | (writing_ && !out_.empty() ? EPOLLOUT : 0U);
  if (socket_ && std::exchange(events_, events) != events) {
    watched_.change(socket_.get(), token_, events);
  }
}

}  // namespace upmi::io
