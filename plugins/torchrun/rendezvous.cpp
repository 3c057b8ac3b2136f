#include "plugins/torchrun/rendezvous.hpp"

#include <poll.h>
#include <sys/random.h>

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
#include "plugins/torchrun/wait_notice.hpp"

namespace upmi::plugins::torchrun {
namespace {

using namespace std::chrono_literals;

// The keys in the store. One counts the announcements, and each announcement has its own.
std::string counter_key(const Worker& worker) { return concat("upmi/", worker.run_id, "/count"); }
std::string announcement_key(const Worker& worker, std::uint64_t number) {
  return concat("upmi/", worker.run_id, '/', number);
}

// Only the agent's store can be on another host than rank 0.
std::string master_host(const Worker& worker) {
  return worker.is_on_loopback && !worker.agent_has_store ? loopback_address
                                                          : worker.master_address;
}

std::string master_endpoint(const Worker& worker) {
  return concat(printable(master_host(worker)), ':', worker.master_port,
                " (MASTER_ADDR and _PORT)");
}

// What listens on MASTER_PORT: PyTorch's store, or rank 0 itself.
std::variant<TcpStore, Socket> connect_to_master(const Worker& worker, WaitNotice& notice,
                                                 upmi_deadline deadline) {
  const std::string name = concat(worker.agent_has_store ? "torchrun's store" : "rank 0", " at ",
                                  master_endpoint(worker));
  notice.now_waiting_for(worker.rank == 0 ? "an answer from " + master_endpoint(worker) : name);
  for (const Dialect dialect : {Dialect::with_validate, Dialect::without_validate}) {
    Socket socket(connect_tcp(master_host(worker), worker.master_port, name, deadline), name);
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
std::string address_to_announce(const Worker& worker, const Socket& to_store) {
  if (worker.is_on_loopback) return loopback_address;
  std::string own = to_store.own_address();
  return own == to_store.peer_address() || own.starts_with("127.") ? "" : own;
}

std::string random_word() {
  std::uint64_t number = 0;
  check(getrandom(&number, sizeof number, 0), "get a random number");
  return concat(number);
}

std::vector<Member> gather_through(TcpStore& store, const Worker& worker, WaitNotice& notice,
                                   upmi_deadline deadline) {
  Descriptor listener = listen_on(0, worker.is_on_loopback);
  const Credentials credentials{.listener_id = random_word(), .token = random_word()};
  const std::string key =
      announcement_key(worker, store.read_counter(counter_key(worker), deadline) + 1);
  const std::string announcement =
      concat(port_of(listener.get()), ' ', credentials.listener_id, ' ', credentials.token, ' ',
             address_to_announce(worker, store.socket()));
  store.set_and_count(key, announcement, counter_key(worker), deadline);
  std::vector<Member> members =
      accept_workers(std::move(listener), credentials, worker, notice, deadline);
  store.set(key, "withdrawn", deadline);
  return members;
}

// Returns whether the listener has greeted, before the store had a newer announcement. A host that
// has died never answers. Some other program may have the port by now, and never say a word.
bool await_greeting(Socket& socket, const Socket& to_store, upmi_deadline deadline) {
  while (socket.unread().size() < probe_reply_size) {
    pollfd watched[] = {{socket.fd(), POLLIN, 0}, {to_store.fd(), POLLIN, 0}};
    await_any(watched, deadline);
    if (watched[0].revents == 0) return false;
    socket.check_connection();
    if (!socket.receive()) return false;
  }
  return true;
}

// Introduces the worker to the announced listener. Returns nullopt if that listener cannot be
// reached, since a restart may bring another.
std::optional<Socket> follow(std::string_view announcement, const Socket& to_store,
                             const Worker& worker, WaitNotice& notice, upmi_deadline deadline) {
  const auto port = parse_number<std::uint16_t>(take_until(announcement, ' '));
  if (!port) return std::nullopt;
  const std::string_view listener_id = take_until(announcement, ' ');
  const std::string_view token = take_until(announcement, ' ');
  const std::string host(announcement.empty() ? to_store.peer_address() : announcement);
  const std::string name = concat("rank 0 at ", printable(host), ':', *port);
  notice.now_waiting_for(name);
  try {
    Socket socket = begin_connecting(host, *port, name);
    if (!await_greeting(socket, to_store, deadline)) return std::nullopt;
    if (socket.read(probe_reply_size, deadline) != greeting(listener_id)) return std::nullopt;
    socket.send(introduction(worker, token), deadline);
    return socket;
  } catch (const Failure& failure) {
    if (failure.status != UPMI_ELAUNCHER) throw;
    notice.now_waiting_for(concat("rank 0, which last listened at ", printable(host), ':', *port,
                                  " (", failure.what(), ')'));
    return std::nullopt;
  }
}

Socket join_rank_0(const Worker& worker, WaitNotice& notice, upmi_deadline deadline) {
  auto master = connect_to_master(worker, notice, deadline);
  if (auto* const rank_0 = std::get_if<Socket>(&master)) {
    rank_0->send(introduction(worker, ""), deadline);
    return std::move(*rank_0);
  }
  notice.now_waiting_for(concat("rank 0 to show up in the store at ", master_endpoint(worker)));
  auto& store = std::get<TcpStore>(master);
  auto number = std::max<std::uint64_t>(store.read_counter(counter_key(worker), deadline), 1);
  store.ask_for(announcement_key(worker, number), deadline);
  while (true) {
    const std::string announcement = store.await_value(announcement_key(worker, number), deadline);
    store.ask_for(announcement_key(worker, ++number), deadline);
    if (auto rank_0 = follow(announcement, store.socket(), worker, notice, deadline)) {
      return std::move(*rank_0);
    }
  }
}

}  // namespace

std::vector<Member> gather_workers(const Worker& worker, upmi_deadline deadline) {
  if (worker.size == 1) return {};
  WaitNotice notice(worker);
  if (Descriptor listener = worker.agent_has_store
                                ? Descriptor()
                                : listen_on(worker.master_port, worker.is_on_loopback)) {
    return accept_workers(std::move(listener), {}, worker, notice, deadline);
  }
  auto master = connect_to_master(worker, notice, deadline);
  if (auto* const store = std::get_if<TcpStore>(&master)) {
    return gather_through(*store, worker, notice, deadline);
  }
  throw Failure(UPMI_ELAUNCHER, "another job is gathering its workers on port ", worker.master_port,
                "; give each job a MASTER_PORT of its own");
}

// Without the agent's store, MASTER_PORT is closed until rank 0 comes, and no event tells when. It
// also closes when the program destroys a process group.
Socket connect_to_rank_0(const Worker& worker, upmi_deadline deadline) {
  WaitNotice notice(worker);
  for (auto pause = 5ms;; pause = std::min(2 * pause, 250ms)) {
    try {
      return join_rank_0(worker, notice, deadline);
    } catch (const ConnectionRefused&) {
      if (worker.agent_has_store) throw;
    } catch (const ConnectionLost&) {
      if (worker.agent_has_store) throw;
    }
    if (deadline_after(pause) > deadline) throw_timed_out();
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace upmi::plugins::torchrun
