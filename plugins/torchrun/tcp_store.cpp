#include "plugins/torchrun/tcp_store.hpp"

#include "libupmi/base/failure.hpp"

namespace upmi::plugins::torchrun {
namespace {

// As numbered without VALIDATE.
enum class Request : std::uint8_t { set = 0, get = 2, add = 3, wait = 5, count_keys = 6 };

constexpr std::uint32_t validation_number = 0x3C85F7CE;
constexpr std::size_t longest_value = 1024;

std::string begin(Request request, Dialect dialect) {
  const int shift = dialect == Dialect::with_validate ? 1 : 0;
  return {static_cast<char>(static_cast<int>(request) + shift)};
}

}  // namespace

// A store without VALIDATE reads that request as a SET, and the next eight bytes as the length of
// the key. The four requests that follow the number make this length too large to allocate, so the
// store drops the connection in silence.
std::string probe_for(Dialect dialect) {
  std::string probe;
  if (dialect == Dialect::with_validate) {
    probe += '\0';
    probe.append(reinterpret_cast<const char*>(&validation_number), sizeof validation_number);
  }
  for (std::size_t reply = 0; reply < probe_reply_size; reply += sizeof(std::uint64_t)) {
    probe += begin(Request::count_keys, dialect);
  }
  return probe;
}

std::uint64_t TcpStore::read_counter(std::string_view counter, upmi_deadline deadline) {
  socket_.send(add_request(counter, 0), deadline);
  return socket_.read_number(deadline);
}

void TcpStore::set(std::string_view key, std::string_view value, upmi_deadline deadline) {
  socket_.send(set_request(key, value), deadline);  // It has no reply.
}

void TcpStore::set_and_count(std::string_view key, std::string_view value, std::string_view counter,
                             upmi_deadline deadline) {
  socket_.send(set_request(key, value) + add_request(counter, 1), deadline);
  socket_.read_number(deadline);
}

void TcpStore::ask_for(std::string_view key, upmi_deadline deadline) {
  std::string request = begin(Request::wait, dialect_);
  append_number(request, 1);  // The number of keys.
  append_text(request, key);
  socket_.send(request, deadline);
}

std::string TcpStore::await_value(std::string_view key, upmi_deadline deadline) {
  socket_.read(1, deadline);
  std::string request = begin(Request::get, dialect_);
  append_text(request, key);
  socket_.send(request, deadline);
  const std::uint64_t size = socket_.read_number(deadline);
  if (size > longest_value) {
    throw Failure(UPMI_ELAUNCHER, "what listens on MASTER_PORT does not answer as PyTorch's store");
  }
  return socket_.read(size, deadline);
}

std::string TcpStore::set_request(std::string_view key, std::string_view value) const {
  std::string request = begin(Request::set, dialect_);
  append_text(request, key);
  append_text(request, value);
  return request;
}

std::string TcpStore::add_request(std::string_view counter, std::uint64_t amount) const {
  std::string request = begin(Request::add, dialect_);
  append_text(request, counter);
  append_number(request, amount);
  return request;
}

}  // namespace upmi::plugins::torchrun
