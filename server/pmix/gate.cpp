#include "server/pmix/gate.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "libupmi/base/errors.hpp"
#include "libupmi/base/text.hpp"
#include "server/engine/limits.hpp"
#include "server/net/peer.hpp"
#include "server/process/bounded.hpp"
#include "server/process/proc.hpp"
#include "server/process/threads.hpp"

namespace upmi::pmix {
namespace {

constexpr std::uint32_t port_token = 0;

std::optional<OwnLibrary> library_of(int pid) {
  const auto path = process::mapped_file(pid, "libpmix.so");
  if (!path) return std::nullopt;
  const std::string variables = process::read_proc_bounded(pid, "environ");
  OwnLibrary library{*path};
  for (const std::string_view each : split(variables, '\0')) {
    if (!each.empty()) library.environment.emplace_back(each);
  }
  return library;
}

// The pid at the client's end of a connection, or 0 if it cannot be seen.
int speaker_of(const engine::Process& rank, ino_t socket) {
  const int in_family = process::holder_of_socket(rank.pid, socket);
  if (in_family != 0 || rank.speaker == 0) return in_family;
  // It may be a helper that has been orphaned, and so has become our own child.
  return process::holder_of_socket(getpid(), socket);
}

// libpmix's client overlooks a refused handshake, and waits for ever if the connection has closed
// before its first request is out. So the client is welcomed, and then cut off in that request.
void turn_away(Connection& connection) {
  connection.stage = Connection::Stage::turned_away;
  connection.client.send(std::string(wire::welcome_size, '\0'));
}

}  // namespace

Gate::Gate(Setup setup)
    : engine_(setup.engine),
      port_(net::listen_on(net::Address::loopback(), setup.job.spec.network.ports)),
      watched_(setup.loop, std::move(setup.on_ready)),
      address_{setup.job.name, engine_.roster().host,
               distinct_host_names(setup.job).at(engine_.roster().host), port_.number,
               std::move(setup.directory)},
      exiting_(setup.loop),
      context_{setup.loop, setup.job, engine_,      setup.owner, address_,
               watched_,   cloner_,   connections_, exiting_} {
  watched_.add(port_.socket.get(), port_token);
}

// --- Sockets

std::uint32_t Gate::next_token() {
  do {
    last_token_ += 2;
  } while (last_token_ == port_token || connections_.contains(last_token_) ||
           with_token(last_token_) != nullptr);
  return last_token_;
}

bool Gate::serve() {
  epoll_event room[128];
  const auto ready = watched_.ready(room);
  try {
    for (const epoll_event& event : ready) {
      const std::uint32_t token = event.data.u32;
      if (token == port_token) {
        accept_some();
      } else if (const auto found = connections_.find(token & ~1U); found != connections_.end()) {
        Connection& connection = found->second;
        if (token == connection.token) {
          read_client(connection);
        } else {
          read_upstream(connection);
        }
        after_turn(connection);
      } else if (Generation* generation = with_token(token)) {
        generation->read_channel();
      }
    }
  } catch (const std::runtime_error& error) {
    context_.fail(concat("cannot serve PMIx: ", explain(error)));
    port_.socket.reset();
  }
  return ready.size() == std::size(room);
}

// Another user's connection is closed unread, so it can neither speak nor keep a descriptor.
void Gate::accept_some() {
  constexpr int most_at_a_time = 64;
  for (int turn = 0; turn < most_at_a_time && port_.socket; ++turn) {
    Descriptor socket(accept4(port_.socket.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!socket && (errno == EMFILE || errno == ENFILE)) throw SystemError("accept a connection");
    if (!socket) return;
    const auto peer = net::peer_of(socket.get());
    if (!peer || peer->user != geteuid()) continue;
    const int on = 1;
    setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    const std::uint32_t token = next_token();
    connections_.try_emplace(token, std::move(socket), peer->socket, watched_, token);
  }
}

// Returns whether any bytes came.
bool Gate::read_client(Connection& connection) {
  constexpr std::size_t largest_handshake = std::size_t{128} << 10;
  io::Stream& client = connection.client;
  client.flush();
  const bool got_bytes = client.receive();
  while (client.received().size() >= wire::header_size && !connection.muted) {
    const bool greeting = connection.stage == Connection::Stage::greeting;
    const std::size_t size =
        greeting ? wire::handshake_size(client.received()) : wire::message_size(client.received());
    if (connection.stage == Connection::Stage::turned_away ||
        size > (greeting ? largest_handshake : engine::limits::store)) {
      reject(connection,
             concat("sent a PMIx message of more than ", engine::limits::store >> 20, " MiB"));
    } else if (client.received().size() < size) {
      break;
    } else if (greeting) {
      greet(connection, client.take(size));
    } else if (const std::string_view message = client.take(size); connection.in_session()) {
      take_request(connection, message);
    }
  }
  if (connection.muted) client.take(client.received().size());
  if (client.ended() && connection.in_session()) {
    end_session(connection);
    engine_.hang_up({connection.process, Protocol::pmix});
  }
  return got_bytes;
}

void Gate::read_upstream(Connection& connection) {
  Generation& generation = generations_.at(connection.generation);
  io::Stream& upstream = connection.upstream.value();
  upstream.flush();
  upstream.receive();
  if (!connection.welcomed && upstream.received().size() >= wire::welcome_size) {
    connection.welcomed = true;
    connection.client.send(std::string(upstream.take(wire::welcome_size)));
  }
  while (connection.welcomed && upstream.received().size() >= wire::header_size &&
         upstream.received().size() >= wire::message_size(upstream.received())) {
    generation.take_reply(connection, upstream.take(wire::message_size(upstream.received())));
  }
  if (upstream.ended() && connection.in_session()) generation.hung_up_on(connection);
}

// Drops a connection that has ended. Otherwise stops reading a side whose reader is far behind.
void Gate::after_turn(Connection& connection) {
  constexpr std::size_t most_backlog = std::size_t{4} << 20;
  connection.finish_if_idle();
  if (connection.client.ended() && (!connection.upstream || connection.upstream->ended())) {
    connections_.erase(connections_.find(connection.token));
  } else if (connection.upstream) {
    const bool client_keeps_up = connection.client.backlog() < most_backlog;
    connection.client.set_reading(client_keeps_up && connection.upstream->backlog() < most_backlog);
    connection.upstream->set_reading(client_keeps_up);
  }
}

// --- Sessions

void Gate::greet(Connection& connection, std::string_view message) {
  const auto handshake = wire::read_handshake(message);
  if (!handshake) return turn_away(connection);
  const int nspace = namespace_number(address_.job, handshake->proc.nspace).value_or(-1);
  const engine::Process* rank =
      engine_.roster().find({nspace, static_cast<int>(handshake->proc.rank)});
  if (rank == nullptr || !rank->running() || rank->disowned) return turn_away(connection);

  read_all(rank->index);  // The end of the rank's previous program may still be unread.
  const int speaker = speaker_of(*rank, connection.clients_inode);
  if (sessions_.contains(rank->index) || engine_.pmix().is_helper(rank->index, speaker)) {
    engine_.remark(
        {"PMIx helper", concat(describe(rank->id), " on ", printable(engine_.roster().host_name),
                               ' ', engine::helper_refusal(speaker, "PMIx"))});
    return turn_away(connection);
  }
  if (!handshake->dialect) {
    connection.muted = true;
    return engine_.pmix().rejected(
        rank->index, concat("has libpmix ", printable(handshake->version, 64),
                            ", and packs its messages in a way that upmi does not know; use "
                            "version 2.1 or later, and leave its PMIX_ variables as they are"));
  }
  engine_.pmix().connected(rank->index, speaker);
  // The engine opens no session while the job is ending. The program only has to wait for that.
  connection.muted = !rank->on(Protocol::pmix).open();
  if (connection.muted) return;

  connection.process = rank->index;
  connection.rank = rank->id;
  connection.generation = rank->on(Protocol::pmix).generation;
  connection.dialect = *handshake->dialect;
  connection.version = handshake->version;
  find_or_start(connection.generation, [&] {
    return library_of(speaker);
  }).open_upstream(connection);
  connection.pass_on(message);
  connection.stage = Connection::Stage::in_session;
  sessions_[rank->index] = connection.token;
}

void Gate::take_request(Connection& connection, std::string_view message) {
  const auto request = wire::read_request(message, connection.dialect);
  if (!request) return reject(connection, "sent something that is not a PMIx request");
  if (request->command == wire::Command::abort) {
    // Open MPI 4 says "N/A" where Open MPI 5 says nothing.
    engine_.pmix().aborted(connection.process, request->code,
                           request->text == "N/A" ? "" : request->text);
    connection.reply(message, wire::Status::success);
  } else if (request->command == wire::Command::finalize) {
    end_session(connection);
    engine_.pmix().finalized(connection.process);
    connection.pass_on(message);
  } else {
    generations_.at(connection.generation).take_request(connection, *request);
  }
}

void Gate::end_session(Connection& connection) {
  connection.stage = Connection::Stage::left;
  sessions_.erase(connection.process);
  Collectives::drop_queued_calls(connection);
}

// A rank's bad message ends the job, with `what` as the cause. Anyone else only loses the
// connection.
void Gate::reject(Connection& connection, std::string_view what) {
  connection.muted = true;
  if (connection.in_session()) return engine_.pmix().rejected(connection.process, what);
  connection.client.close();
}

void Gate::read_all(engine::ProcessId id) {
  // Enough to empty a socket. The limit is for a child of the rank that goes on writing.
  constexpr int most_reads = 256;
  const auto session = sessions_.find(id);
  if (session == sessions_.end()) return;
  Connection& connection = connections_.at(session->second);
  for (int reads = 0; reads < most_reads && read_client(connection);) ++reads;
  after_turn(connection);
}

void Gate::close(engine::ProcessId id) {
  const auto session = sessions_.find(id);
  if (session == sessions_.end()) return;
  Connection& connection = connections_.at(session->second);
  end_session(connection);
  connection.client.close();
  after_turn(connection);
}

// --- Generations

Generation* Gate::find(std::uint32_t generation) {
  const auto found = generations_.find(generation);
  return found == generations_.end() ? nullptr : &found->second;
}

bool Gate::are_servers_asleep() const {
  return std::ranges::all_of(generations_, [](const auto& each) {
    return process::is_asleep(each.second.server().pid());
  });
}

Generation* Gate::with_pid(int pid) {
  for (auto& [number, generation] : generations_) {
    if (generation.server().pid() == pid) return &generation;
  }
  return nullptr;
}

Generation* Gate::with_token(std::uint32_t token) {
  for (auto& [number, generation] : generations_) {
    if (generation.server().token() == token) return &generation;
  }
  return nullptr;
}

Generation& Gate::find_or_start(std::uint32_t generation, const FindOwn& find_own) {
  if (Generation* found = find(generation)) return *found;
  // The newest idle ones stay: other hosts may still read the data of ranks that have moved on.
  constexpr std::size_t idle_ones_kept = 2;
  std::set<std::uint32_t> idle;
  for (const auto& [number, each] : generations_) {
    if (each.is_idle()) idle.insert(number);
  }
  while (idle.size() > idle_ones_kept) generations_.erase(idle.extract(idle.begin()).value());
  return generations_.try_emplace(generation, context_, generation, next_token(), find_own())
      .first->second;
}

bool Gate::exited(int pid, const Exit& exit) {
  Generation* generation = with_pid(pid);
  if (generation == nullptr) return exiting_.exited(pid);
  generation->server_exited(exit);
  return true;
}

void Gate::begin_stop() {
  port_.socket.reset();
  sessions_.clear();
  connections_.clear();
  generations_.clear();
}

void Gate::collect(const BarrierId& barrier) {
  if (Generation* generation = find(barrier.generation)) generation->collect(barrier);
}

void Gate::release(const engine::Release& release) {
  if (Generation* generation = find(release.barrier.generation)) generation->release(release);
}

void Gate::answer(engine::Answer answer) {
  for (auto& [number, generation] : generations_) {
    if (generation.has_asked(answer.ticket)) return generation.answer(std::move(answer));
  }
}

void Gate::fetch(const engine::Request& request) {
  Generation* generation = find(std::get<engine::Read>(request.question).generation);
  if (generation == nullptr || !generation->fetch(request)) {
    engine_.pmix().fetched(request.answer(engine::Outcome::not_found));
  }
}

void Gate::announce_death(const RankId& rank) {
  for (auto& [number, generation] : generations_) generation.announce_death(rank);
}

void Gate::add_namespace(int nspace) {
  for (auto& [number, generation] : generations_) generation.add_namespace(nspace);
}

void Gate::drop_namespace(int nspace) {
  for (auto& [number, generation] : generations_) generation.drop_namespace(nspace);
}

}  // namespace upmi::pmix
