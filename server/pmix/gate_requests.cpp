// What a rank says at the gate: its handshake, and then its requests.
#include <unistd.h>

#include "server/engine/limits.hpp"
#include "server/pmix/gate.hpp"
#include "server/process/proc.hpp"

namespace upmi::pmix {
namespace {

constexpr std::size_t largest_handshake = std::size_t{128} << 10;

std::optional<OwnLibrary> library_of(int pid) {
  const auto path = process::mapped_file(pid, "libpmix.so");
  if (!path) return std::nullopt;
  return OwnLibrary{*path, InitialEnvironment(pid).entries()};
}

// The pid at the client's end of a connection, or 0 if it cannot be seen.
int speaker_of(const engine::Process& rank, ino_t socket) {
  const int in_family = process::holder_of_socket(rank.pid, socket);
  if (in_family != 0 || rank.speaker == 0) return in_family;
  // It may be a helper that has been orphaned, and so has become our own child.
  return process::holder_of_socket(getpid(), socket);
}

}  // namespace

// Returns whether anything came.
bool Gate::read_client(Connection& connection) {
  io::Stream& client = connection.client;
  const bool got_bytes = client.receive();
  while (client.received().size() >= wire::header_size && !connection.muted) {
    const bool greeted = connection.upstream.has_value();
    const std::size_t size =
        greeted ? wire::message_size(client.received()) : wire::handshake_size(client.received());
    if (connection.turned_away || size > (greeted ? engine::limits::store : largest_handshake)) {
      reject(connection,
             concat("sent a PMIx message of more than ", engine::limits::store >> 20, " MiB"));
    } else if (client.received().size() < size) {
      break;
    } else if (greeted) {
      take_request(connection, client.take(size));
    } else {
      greet(connection, client.take(size));
    }
  }
  if (connection.muted) client.take(client.received().size());
  if (client.ended() && connection.in_session) {
    leave_session(connection);
    engine_.hang_up({connection.process, Protocol::pmix});
  }
  return got_bytes;
}

void Gate::reject(Connection& connection, std::string_view what) {
  connection.muted = true;
  if (connection.in_session) return engine_.pmix().rejected(connection.process, what);
  connection.client.close();
}

// libpmix's client overlooks a refused handshake, and waits for ever if the connection has closed
// before its first request is out. So it is welcomed, and then cut off in that request.
void Gate::turn_away(Connection& connection) {
  connection.turned_away = true;
  connection.client.send(wire::welcome());
}

void Gate::greet(Connection& connection, std::string_view message) {
  const auto handshake = wire::read_handshake(message);
  const auto nspace = namespace_number(setup_.job.name, handshake ? handshake->proc.nspace : "");
  const engine::Process* process =
      handshake && nspace ? engine_.roster().find({*nspace, static_cast<int>(handshake->proc.rank)})
                          : nullptr;
  if (!handshake || process == nullptr || !process->running() || process->disowned) {
    return turn_away(connection);
  }
  // The end of the rank's last program may still be unread.
  read_all(process->index);
  const int speaker = speaker_of(*process, connection.clients_socket);
  if (sessions_.contains(process->index) || engine_.pmix().is_helper(process->index, speaker)) {
    engine_.remark(
        {"PMIx helper", concat(describe(process->id), " on ", printable(engine_.roster().host_name),
                               ' ', engine::helper_refusal(speaker, "PMIx"))});
    return turn_away(connection);
  }
  connection.version = handshake->version;
  if (!handshake->packing) {
    connection.muted = true;
    return engine_.pmix().rejected(
        process->index, concat("has libpmix ", printable(handshake->version, 64),
                               ", and packs its messages in a way that upmi does not know; use "
                               "version 2.1 or later, and leave its PMIX_ variables as they are"));
  }
  connection.packing = *handshake->packing;
  admit(connection, *process, speaker, message);
}

void Gate::admit(Connection& connection, const engine::Process& process, int speaker,
                 std::string_view message) {
  engine_.pmix().connected(process.index, speaker);
  // The job is ending, and the program only has to wait for that.
  connection.muted = !process.on(Protocol::pmix).open();
  if (connection.muted) return;

  connection.process = process.index;
  connection.rank = process.id;
  connection.generation = process.on(Protocol::pmix).generation;
  connection.library = &library_for(connection.generation, [&] { return library_of(speaker); });
  io::Stream& upstream =
      connection.upstream.emplace(connection.library->connect(), watched_, connection.number + 1);
  upstream.set_writing(connection.library->is_up_to_date());
  upstream.send(std::string(message));
  connection.in_session = true;
  sessions_[process.index] = connection.number;
}

void Gate::leave_session(Connection& connection) {
  connection.in_session = false;
  sessions_.erase(connection.process);
  std::erase_if(connection.calls, [](const Connection::Call& each) { return !each.entered; });
}

void Gate::take_request(Connection& connection, std::string_view message) {
  using enum wire::Request::Kind;
  if (!connection.in_session) return;
  const auto request = wire::read_request(message, connection.packing);
  if (!request) return reject(connection, "sent something that is not a PMIx request");
  switch (request->kind) {
    case abort:
      // Open MPI 4 says "N/A" where Open MPI 5 says nothing.
      engine_.pmix().aborted(connection.process, request->code,
                             request->text == "N/A" ? "" : request->text);
      return connection.reply(message, wire::Status::success);
    case commit:
      // Each key that libupmi puts begins like this.
      if (contains_any(message, {"upmi1."})) {
        engine_.pmix().serves_runtime(connection.process, contains_any(message, {own_verdict_key}));
      }
      connection.commits.insert(wire::tag_of(message));
      return connection.pass_on(std::string(message));
    case finalize:
      leave_session(connection);
      engine_.pmix().finalized(connection.process);
      return connection.pass_on(std::string(message));
    case get:
      return questions_.get(connection, message, *request);
    case log:
      return print(connection, message, *request);
    case construct:
      if (!may_construct(connection)) return connection.reply(message, wire::Status::not_supported);
      [[fallthrough]];
    case fence:
    case connect:
    case disconnect:
    case destruct:
      return collectives_.request(connection, message, *request);
    case other:
      return connection.pass_on(std::string(message));
  }
}

// Open MPI 5 sends all its error messages this way, often just before it aborts. Through libpmix
// they would come after the end of the job.
void Gate::print(Connection& connection, std::string_view message, const wire::Request& request) {
  constexpr std::size_t most_remembered = 4096;
  if (request.text.empty()) return connection.reply(message, wire::Status::not_supported);
  if (logged_.size() > most_remembered) logged_.clear();
  if (!request.once || logged_.insert(std::hash<std::string>{}(request.text)).second) {
    setup_.owner.print(connection.rank, request.to_stdout, request.text);
  }
  connection.reply(message, wire::Status::success);
}

// The reply changed its layout in 4.2.4, and a newer client would misread the older one.
bool Gate::may_construct(const Connection& connection) {
  const std::string& server = connection.library->version();
  if (wire::is_before(server, {4, 2, 4}) == wire::is_before(connection.version, {4, 2, 4})) {
    return true;
  }
  engine_.remark(
      {"PMIx groups", concat("cannot serve PMIx groups, which MPI sessions need, to the libpmix ",
                             printable(connection.version, 64), " of ", describe(connection.rank),
                             " with libpmix ", printable(server),
                             "; put the program's libpmix on upmi's LD_LIBRARY_PATH")});
  return false;
}

}  // namespace upmi::pmix
