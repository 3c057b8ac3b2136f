#include "plugins/torchrun/rendezvous.hpp"

#include <poll.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <variant>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "libupmi/base/waiting.hpp"
#include "plugins/common/tcp.hpp"
#include "plugins/torchrun/gathering.hpp"
#include "plugins/torchrun/tcp_store.hpp"

namespace upmi::plugins::torchrun {
namespace {

using namespace std::chrono_literals;

// The keys in the store. One counts the announcements, and each announcement has its own.
std::string counter_key(const Worker& worker) { return concat("upmi/", worker.run_id, "/count"); }
std::string announcement_key(const Worker& worker, std::uint64_t number) {
  return concat("upmi/", worker.run_id, '/', number);
}

// What listens on MASTER_PORT: PyTorch's store, or rank 0 itself.
std::variant<TcpStore, Socket> connect_to_master(const Worker& worker, upmi_deadline deadline) {
  const std::string name =
      concat(worker.agent_has_store ? "torchrun's store" : "rank 0", " at ",
             printable(worker.master_address), ':', worker.master_port, " (MASTER_ADDR and _PORT)");
  for (const Dialect dialect : {Dialect::with_validate, Dialect::without_validate}) {
    Socket socket(connect_tcp(worker.master_address, worker.master_port, name, deadline), name);
    if (is_connected_to_itself(socket, worker.master_port)) break;
    try {
      socket.send(probe_for(dialect), deadline);
      if (socket.read(probe_reply_size, deadline) == greeting("")) return socket;
      return TcpStore(std::move(socket), dialect);
    } catch (const ConnectionLost&) {
      continue;
    }
  }
  throw ConnectionLost(name);
}

// Empty if rank 0 is on the store's host, which the others know how to reach.
std::string address_to_announce(const Socket& to_store) {
  std::string own = to_store.own_address();
  return own == to_store.peer_address() || own.starts_with("127.") ? "" : own;
}

std::vector<Member> gather_through(TcpStore& store, const Worker& worker, upmi_deadline deadline) {
  Descriptor listener = listen_on(0);
  // It tells this listener from a later one that has the same port.
  const std::string token = concat(deadline_after({}));
  const std::string key =
      announcement_key(worker, store.read_counter(counter_key(worker), deadline) + 1);
  const std::string announcement =
      concat(port_of(listener.get()), ' ', token, ' ', address_to_announce(store.socket()));
  store.set_and_count(key, announcement, counter_key(worker), deadline);
  std::vector<Member> members = accept_workers(std::move(listener), token, worker, deadline);
  store.set(key, "withdrawn", deadline);
  return members;
}

// Returns nullopt if that listener has gone. The store's socket shows a newer announcement.
std::optional<Socket> follow(std::string_view announcement, const Socket& to_store,
                             upmi_deadline deadline) try {
  const auto port = parse_number<std::uint16_t>(take_until(announcement, ' '));
  if (!port) return std::nullopt;
  const std::string_view token = take_until(announcement, ' ');
  const std::string host(announcement.empty() ? to_store.peer_address() : announcement);
  const std::string name = concat("rank 0 at ", printable(host), ':', *port);
  Socket socket(connect_tcp(host, *port, name, deadline), name);
  // Some other program may have the port by now, and never say a word.
  pollfd watched[] = {{socket.fd(), POLLIN, 0}, {to_store.fd(), POLLIN, 0}};
  await_any(watched, deadline);
  if (watched[0].revents == 0) return std::nullopt;
  if (socket.read(probe_reply_size, deadline) != greeting(token)) return std::nullopt;
  return socket;
} catch (const ConnectionRefused&) {
  return std::nullopt;
} catch (const ConnectionLost&) {
  return std::nullopt;
}

Socket find_rank_0(const Worker& worker, upmi_deadline deadline) {
  auto master = connect_to_master(worker, deadline);
  if (auto* const rank_0 = std::get_if<Socket>(&master)) return std::move(*rank_0);
  auto& store = std::get<TcpStore>(master);
  auto number = std::max<std::uint64_t>(store.read_counter(counter_key(worker), deadline), 1);
  store.ask_for(announcement_key(worker, number), deadline);
  while (true) {
    const std::string announcement = store.await_value(announcement_key(worker, number), deadline);
    store.ask_for(announcement_key(worker, ++number), deadline);
    if (auto rank_0 = follow(announcement, store.socket(), deadline)) return std::move(*rank_0);
  }
}

// Without the agent's store, MASTER_PORT is closed until rank 0 comes, and no event tells when. It
// also closes when the program destroys a process group.
Socket await_rank_0(const Worker& worker, upmi_deadline deadline) {
  for (auto pause = 5ms;; pause = std::min(2 * pause, 250ms)) {
    try {
      return find_rank_0(worker, deadline);
    } catch (const ConnectionRefused&) {
      if (worker.agent_has_store) throw;
    } catch (const ConnectionLost&) {
      if (worker.agent_has_store) throw;
    }
    if (deadline_after(pause) > deadline) throw_timed_out();
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace

std::vector<Member> gather_workers(const Worker& worker, upmi_deadline deadline) {
  if (worker.size == 1) return {};
  if (Descriptor listener = worker.agent_has_store ? Descriptor() : listen_on(worker.master_port)) {
    return accept_workers(std::move(listener), "", worker, deadline);
  }
  auto master = connect_to_master(worker, deadline);
  if (auto* const store = std::get_if<TcpStore>(&master)) {
    return gather_through(*store, worker, deadline);
  }
  throw Failure(UPMI_ELAUNCHER, "another job is gathering its workers on port ", worker.master_port,
                "; give each job a MASTER_PORT of its own");
}

Socket connect_to_rank_0(const Worker& worker, upmi_deadline deadline) {
  Socket socket = await_rank_0(worker, deadline);
  socket.send(introduction(worker), deadline);
  return socket;
}

}  // namespace upmi::plugins::torchrun
