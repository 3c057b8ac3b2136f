// A socket that never makes the loop wait: what comes is collected, and what goes is queued.
#pragma once

#include <list>
#include <string>

#include "libupmi/base/sockets.hpp"
#include "server/io/watch_set.hpp"

namespace upmi::io {

class Stream {
 public:
  // `watched` reports `token` whenever flush() or receive() has work.
  Stream(Descriptor socket, WatchSet& watched, std::uint32_t token);

  // Reads once. Returns whether anything came.
  bool receive();
  // What has come and has not been taken. It lasts until the next receive().
  std::string_view received() const { return std::string_view(in_).substr(taken_); }
  std::string_view take(std::size_t size);
  // The body of the next frame, as in channel.hpp, once all of it has come.
  std::optional<std::string_view> take_frame();
  // Whether nothing more will come.
  bool ended() const { return !socket_; }

  // A descriptor travels with the first byte. Bytes for a peer that has gone are dropped.
  void send(std::string bytes, Descriptor attached = {});
  void flush();
  std::size_t backlog() const { return backlog_; }
  // The peer sees the end once it has everything.
  void finish();
  void close();

  void set_reading(bool reading);
  void set_writing(bool writing);

 private:
  struct Piece {
    std::string bytes;
    Descriptor attached;
    std::size_t sent = 0;
  };

  void watch();

  Descriptor socket_;
  WatchSet& watched_;
  std::uint32_t token_;
  std::uint32_t events_ = EPOLLIN;
  std::string in_;
  std::size_t taken_ = 0;
  std::list<Piece> out_;
  std::size_t backlog_ = 0;
  bool reading_ = true;
  bool writing_ = true;
  bool finishing_ = false;
};

}  // namespace upmi::io
