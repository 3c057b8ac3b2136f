#include "server/pmix/gate.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "libupmi/base/errors.hpp"
#include "server/net/peer.hpp"
#include "server/process/proc.hpp"

namespace upmi::pmix {
namespace {

constexpr std::uint32_t port_token = 0;
// A side is not read while this much waits to be written.
constexpr std::size_t most_backlog = std::size_t{4} << 20;

}  // namespace

Gate::Gate(Setup setup)
    : setup_(std::move(setup)),
      port_(net::listen_on(net::Address::loopback(), setup_.job.spec.network.ports)),
      watched_(setup_.loop, setup_.on_ready),
      address_{setup_.job.name, engine_.roster().host,
               distinct_host_names(setup_.job).at(engine_.roster().host), port_.number,
               setup_.directory},
      libraries_({setup_.job, engine_, setup_.owner, address_}) {
  watched_.add(port_.socket.get(), port_token);
}

// Tokens are even, and a connection's upstream has the odd one after it.
std::uint32_t Gate::next_token() {
  do {
    last_token_ += 2;
  } while (last_token_ == port_token || connections_.contains(last_token_) ||
           libraries_.with_token(last_token_) != nullptr);
  return last_token_;
}

bool Gate::serve() {
  epoll_event room[128];
  const auto ready = watched_.ready(room);
  try {
    for (const epoll_event& event : ready) {
      const std::uint32_t token = event.data.u32;
      const auto connection = connections_.find(token & ~1U);
      if (token == port_token) {
        accept_some();
      } else if (connection != connections_.end()) {
        token % 2 == 0 ? serve_client(connection->second) : serve_upstream(connection->second);
        tidy(token & ~1U);
      } else if (Library* library = libraries_.with_token(token)) {
        serve_library(*library);
      }
    }
  } catch (const std::runtime_error& error) {
    fail(concat("cannot serve PMIx: ", explain(error)));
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
    connections_.try_emplace(token, std::move(socket), watched_, token)
        .first->second.clients_socket = peer->socket;
  }
}

void Gate::serve_client(Connection& connection) {
  connection.client.flush();
  read_client(connection);
}

void Gate::serve_upstream(Connection& connection) {
  io::Stream& upstream = connection.upstream.value();
  upstream.flush();
  upstream.receive();
  if (!connection.welcomed && upstream.received().size() >= wire::welcome_size) {
    connection.welcomed = true;
    connection.client.send(std::string(upstream.take(wire::welcome_size)));
  }
  while (connection.welcomed && upstream.received().size() >= wire::header_size &&
         upstream.received().size() >= wire::message_size(upstream.received())) {
    const std::string_view message = upstream.take(wire::message_size(upstream.received()));
    if (connection.commits.erase(wire::tag_of(message)) > 0) {
      connection.library->committed.add(connection.rank);
      connection.library->replies.note_commit();
      if (connection.in_session) engine_.pmix().committed(connection.process);
    }
    if (questions_.take_reply(connection, message)) continue;
    connection.client.send(std::string(message));
    collectives_.replied(connection, wire::tag_of(message));
  }
  // The rank is told nothing, or it would fail and take the blame. A crash has its own message.
  const int pid = connection.library->pid();
  if (upstream.ended() && connection.in_session && pid != 0 && !process::is_dying(pid)) {
    fail(concat("libpmix ", printable(connection.library->version()), " hung up on ",
                describe(connection.rank), ", which has libpmix ", printable(connection.version),
                "; check any PMIX_MCA_ variables"));
  }
}

void Gate::tidy(std::uint32_t number) {
  const auto found = connections_.find(number);
  if (found == connections_.end()) return;
  Connection& connection = found->second;
  connection.finish_if_idle();
  if (connection.client.ended() && (!connection.upstream || connection.upstream->ended())) {
    connections_.erase(found);
  } else if (connection.upstream) {
    const bool client_keeps_up = connection.client.backlog() < most_backlog;
    connection.client.set_reading(client_keeps_up && connection.upstream->backlog() < most_backlog);
    connection.upstream->set_reading(client_keeps_up);
  }
}

void Gate::serve_library(Library& library) {
  for (FromLibrary& message : library.receive()) {
    std::visit(
        Overloaded{
            [&](Added& /*added*/) { hold_back_requests(); },
            [&](Failed& failed) {
              fail(concat("cannot offer PMIx: ", printable(failed.why),
                          "; check any PMIX_MCA_ variables"));
            },
            [&](Collected& collected) { collectives_.collected(library, std::move(collected)); },
            [&](Asked& asked) {
              if (auto* spawn = std::get_if<engine::Spawn>(&asked.question)) {
                for (Program& program : spawn->programs) setup_.owner.clean(program.environment);
              }
              questions_.ask(library, std::move(asked));
            },
            [&](Fetched& fetched) {
              if (fetching_.erase({fetched.answer.host, fetched.answer.ticket}) == 0) return;
              engine_.pmix().fetched(std::move(fetched.answer));
            },
            [&](Unserved& unserved) {
              engine_.remark({"PMIx " + unserved.what,
                              concat(describe(unserved.asker), " asked for ", unserved.what,
                                     " through PMIx, which upmi does not serve")});
            },
        },
        message);
  }
}

void Gate::hold_back_requests() {
  for (auto& [number, connection] : connections_) {
    if (connection.upstream) connection.upstream->set_writing(connection.library->is_up_to_date());
  }
}

Library& Gate::library_for(std::uint32_t generation, const FindOwn& find_own) {
  if (Library* library = libraries_.find(generation)) return *library;
  retire_idle_libraries();
  return libraries_.start(generation, {setup_.loop, watched_, next_token(), cloner_}, find_own());
}

void Gate::retire_idle_libraries() {
  std::set<const Library*> in_use;
  for (const auto& [number, connection] : connections_) in_use.insert(connection.library);
  for (const auto& [request, library] : fetching_) in_use.insert(library);
  while (const Library* library = libraries_.surplus(in_use)) {
    collectives_.forget(*library);
    questions_.forget(*library);
    libraries_.stop(*library);
  }
}

void Gate::fetch(const engine::Request& request) {
  const auto& read = std::get<engine::Read>(request.question);
  Library* library = libraries_.find(read.generation);
  if (library == nullptr || !library->committed.contains(read.owner)) {
    return engine_.pmix().fetched(request.answer(engine::Outcome::not_found));
  }
  fetching_[{request.host, request.ticket}] = library;
  library->send(Fetch{read.owner, request.host, request.ticket});
}

void Gate::add_namespace(int nspace) {
  libraries_.add_namespace(nspace);
  hold_back_requests();
}

void Gate::drop_namespace(int nspace) {
  libraries_.drop_namespace(nspace);
  collectives_.drop_groups_of(nspace);
}

void Gate::read_all(engine::ProcessId id) {
  // More than a socket holds, yet an end to it if a child of the rank goes on writing.
  constexpr int most_reads = 256;
  const auto session = sessions_.find(id);
  if (session == sessions_.end()) return;
  const std::uint32_t number = session->second;
  for (int reads = 0; reads < most_reads && read_client(connections_.at(number));) ++reads;
  tidy(number);
}

void Gate::close(engine::ProcessId id) {
  const auto session = sessions_.find(id);
  if (session == sessions_.end()) return;
  Connection& connection = connections_.at(session->second);
  leave_session(connection);
  connection.client.close();
  tidy(connection.number);
}

bool Gate::exited(int pid, const Exit& exit) {
  Library* library = libraries_.with_pid(pid);
  if (library == nullptr) return false;
  serve_library(*library);
  library->note_exit();
  fail(concat("libpmix's server ", describe(exit),
              exit.signal != 0 ? "; if no one killed it, try another version of libpmix"
                               : "; check that libpmix is installed on that host"));
  return true;
}

void Gate::stop() {
  port_.socket.reset();
  sessions_.clear();
  connections_.clear();
  fetching_.clear();
  collectives_.clear();
  questions_.clear();
  libraries_.stop_all();
}

void Gate::fail(std::string_view what) {
  const std::string& host = engine_.roster().host_name;
  engine_.report(engine::Fact::launcher_failed,
                 {CauseKind::launcher_failed, 1, concat("on ", printable(host), ": ", what), host});
}

}  // namespace upmi::pmix
