// ZeroMQ's objects, with owners, driven by the loop. Failures throw std::runtime_error.
#pragma once

#include <zmq.h>

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "server/io/loop.hpp"

namespace upmi::broker::zmq {

class Context {
 public:
  Context();
  void* get() const { return context_.get(); }

 private:
  std::unique_ptr<void, int (*)(void*)> context_;
};

// Both in ZeroMQ's text form.
struct KeyPair {
  std::string public_key;
  std::string secret_key;

  static KeyPair generate();
};

// The text form of a key of 32 bytes.
std::string key_text(std::string_view key);
bool is_key(const std::string& text);

class Frame {
 public:
  Frame() { zmq_msg_init(&message_); }
  explicit Frame(std::string_view head, std::string_view tail = {});
  // Copies share the bytes.
  Frame(const Frame& other) : Frame() { zmq_msg_copy(&message_, &other.message_); }
  Frame& operator=(const Frame&) = delete;
  ~Frame() { zmq_msg_close(&message_); }

  std::string_view bytes() const;
  // Who sent it, as the gatekeeper named them.
  std::string_view user() const;
  zmq_msg_t* get() { return &message_; }

 private:
  mutable zmq_msg_t message_{};
};

using Message = std::vector<Frame>;

// The ZMQ_EVENT_ constant in a message from a monitor.
int event_of(const Message& message);

class Socket {
 public:
  // `on_drained` follows whenever nothing is left to receive.
  Socket(
      io::Loop& loop, const Context& context, int type, std::function<void(Message&)> on_message,
      std::function<void()> on_drained = [] {});

  void set(int option, int value);
  void set(int option, std::string_view value);
  void set_key(int option, const std::string& key) { set(option, {key.c_str(), key.size() + 1}); }
  void limit_frames(std::int64_t size);
  void bind(const std::string& endpoint);
  // Takes over a socket that already listens there.
  void bind(const std::string& endpoint, Descriptor listener);
  void connect(const std::string& endpoint);
  // Has `monitor`, a PAIR socket, told of these ZMQ_EVENT_ bits.
  void report_to(Socket& monitor, int events);
  void stop_reporting() { zmq_socket_monitor(socket_.get(), nullptr, 0); }

  // Never blocks. Returns false if the peer is gone. It can use up the wake-up of a message that
  // has come in, so call look_soon() next, unless this is within `on_message`. Any thread may
  // call this one method.
  bool send(Message message);

  // Receives on the loop's next turn, even if nothing has woken it.
  void look_soon() { backlog_.start(); }

 private:
  void receive_some();
  int receive(Frame& frame);

  std::mutex mutex_;
  std::unique_ptr<void, int (*)(void*)> socket_;
  std::function<void(Message&)> on_message_;
  std::function<void()> on_drained_;
  io::Poll poll_;
  io::IdleTask backlog_;
};

}  // namespace upmi::broker::zmq
