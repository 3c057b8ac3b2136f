#include "server/broker/zmq.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <mutex>
#include <system_error>
#include <thread>

#include "libupmi/base/errors.hpp"
#include "libupmi/base/text.hpp"
#include "server/process/threads.hpp"

namespace upmi::broker::zmq {
namespace {

constexpr std::size_t key_size = 32;
constexpr std::size_t key_text_size = 40;

[[noreturn]] void fail(std::string_view action) {
  throw std::runtime_error(concat("cannot ", action, ": ", zmq_strerror(zmq_errno())));
}

void require(int result, std::string_view action) {
  if (result < 0) fail(action);
}

void* open_socket(const Context& context, int type) {
  void* socket = zmq_socket(context.get(), type);
  if (socket == nullptr) fail("create a ZeroMQ socket");
  return socket;
}

int descriptor_of(void* socket) {
  int fd = -1;
  std::size_t size = sizeof fd;
  require(zmq_getsockopt(socket, ZMQ_FD, &fd, &size), "watch a ZeroMQ socket");
  return fd;
}

// For the handler of SIGABRT.
std::string_view last_words;

// Throws std::system_error unless this process may have two more threads at once.
void try_two_threads() {
  std::array<int, 2> tids{};
  {
    std::mutex both_started;
    std::array<std::jthread, 2> trials;
    const std::lock_guard until_both_have_started(both_started);
    for (std::size_t i = 0; i < trials.size(); ++i) {
      trials.at(i) = std::jthread([&, i] {
        const std::lock_guard wait(both_started);
        tids.at(i) = static_cast<int>(syscall(SYS_gettid));
      });
    }
  }
  // A thread that has been joined counts against the limit until the kernel has removed it.
  for (const int tid : tids) {
    while (process::ThreadId{getpid(), tid}.exists()) usleep(50);
  }
}

// ZeroMQ starts its threads with the first socket, and if it cannot, prints a line of its source
// and aborts. So two trial threads come first, whose failure is an ordinary exception. Another
// broker on this host can still take the last threads in between. The process then ends, but says
// why below ZeroMQ's line, and has the status 1. That line cannot be hidden: on the root, another
// thread may be writing to standard error meanwhile.
void start_threads(void* context) {
  try_two_threads();
  const std::system_error no_thread(
      std::make_error_code(std::errc::resource_unavailable_try_again));
  const std::string words = concat("upmi: ", explain(no_thread), '\n');
  last_words = words;
  const auto usual = std::signal(SIGABRT, [](int) {
    write_all(STDERR_FILENO, last_words);
    _exit(1);
  });
  // Any other failure comes again with the next socket.
  if (void* first = zmq_socket(context, ZMQ_PAIR)) zmq_close(first);
  std::signal(SIGABRT, usual);
  last_words = {};
}

}  // namespace

Context::Context() : context_(zmq_ctx_new(), zmq_ctx_term) {
  if (!context_) fail("start ZeroMQ");
  start_threads(context_.get());
}

KeyPair KeyPair::generate() {
  char public_key[key_text_size + 1];
  char secret_key[key_text_size + 1];
  require(zmq_curve_keypair(public_key, secret_key), "make a key (ZeroMQ needs CURVE support)");
  return {public_key, secret_key};
}

std::string key_text(std::string_view key) {
  char text[key_text_size + 1] = {};
  if (key.size() == key_size) {
    zmq_z85_encode(text, reinterpret_cast<const std::uint8_t*>(key.data()), key_size);
  }
  return text;
}

bool is_key(const std::string& text) {
  std::uint8_t key[key_size];
  return text.size() == key_text_size && text.find('\0') == std::string::npos &&
         zmq_z85_decode(key, text.c_str()) != nullptr;
}

int event_of(const Message& message) {
  std::uint16_t event = 0;
  message.front().bytes().copy(reinterpret_cast<char*>(&event), sizeof event);
  return event;
}

Frame::Frame(std::string_view head, std::string_view tail) {
  require(zmq_msg_init_size(&message_, head.size() + tail.size()), "allocate a message");
  char* data = static_cast<char*>(zmq_msg_data(&message_));
  std::copy(tail.begin(), tail.end(), std::copy(head.begin(), head.end(), data));
}

std::string_view Frame::bytes() const {
  return {static_cast<const char*>(zmq_msg_data(&message_)), zmq_msg_size(&message_)};
}

std::string_view Frame::user() const {
  const char* name = zmq_msg_gets(&message_, "User-Id");
  return name != nullptr ? name : "";
}

Socket::Socket(io::Loop& loop, const Context& context, int type,
               std::function<void(Message&)> on_message, std::function<void()> on_drained)
    : socket_(open_socket(context, type), zmq_close),
      on_message_(std::move(on_message)),
      on_drained_(std::move(on_drained)),
      poll_(loop, descriptor_of(socket_.get()), [this] { receive_some(); }),
      backlog_(loop, [this] { receive_some(); }) {
  set(ZMQ_LINGER, 0);
  // Credit bounds what is queued. A high-water mark would drop or block.
  set(ZMQ_SNDHWM, 0);
  set(ZMQ_RCVHWM, 0);
  look_soon();
}

void Socket::set(int option, int value) {
  set(option, {reinterpret_cast<const char*>(&value), sizeof value});
}

void Socket::set(int option, std::string_view value) {
  require(zmq_setsockopt(socket_.get(), option, value.data(), value.size()),
          "set up a ZeroMQ socket");
}

void Socket::limit_frames(std::int64_t size) {
  set(ZMQ_MAXMSGSIZE, {reinterpret_cast<const char*>(&size), sizeof size});
}

void Socket::bind(const std::string& endpoint) {
  require(zmq_bind(socket_.get(), endpoint.c_str()), "listen on " + endpoint);
  look_soon();
}

void Socket::bind(const std::string& endpoint, Descriptor listener) {
  set(ZMQ_USE_FD, listener.get());
  bind(endpoint);
  listener.release();
}

void Socket::connect(const std::string& endpoint) {
  set(ZMQ_IPV6, endpoint.starts_with("tcp://[") ? 1 : 0);
  require(zmq_connect(socket_.get(), endpoint.c_str()), "connect to " + printable(endpoint));
  look_soon();
}

void Socket::report_to(Socket& monitor, int events) {
  const std::string endpoint = concat("inproc://monitor-", reinterpret_cast<std::uintptr_t>(this));
  require(zmq_socket_monitor(socket_.get(), endpoint.c_str(), events), "monitor a ZeroMQ socket");
  monitor.connect(endpoint);
}

bool Socket::send(Message message) {
  const std::lock_guard lock(mutex_);
  for (Frame& frame : message) {
    const int flags = ZMQ_DONTWAIT | (&frame == &message.back() ? 0 : ZMQ_SNDMORE);
    if (zmq_msg_send(frame.get(), socket_.get(), flags) >= 0) continue;
    if (zmq_errno() == EHOSTUNREACH || zmq_errno() == EAGAIN) return false;
    fail("send to another broker");
  }
  return true;
}

int Socket::receive(Frame& frame) {
  const std::lock_guard lock(mutex_);
  return zmq_msg_recv(frame.get(), socket_.get(), ZMQ_DONTWAIT);
}

// The descriptor signals changes only, so go on until the socket itself says that it is empty.
void Socket::receive_some() {
  constexpr int fair_share = 64;
  backlog_.start();
  for (int count = 0; count < fair_share; ++count) {
    Message message;
    do {
      if (receive(message.emplace_back()) >= 0) continue;
      if (zmq_errno() == EINTR) return;
      if (zmq_errno() != EAGAIN) fail("receive from another broker");
      backlog_.stop();
      return on_drained_();
    } while (zmq_msg_more(message.back().get()) != 0);
    on_message_(message);
  }
}

}  // namespace upmi::broker::zmq
