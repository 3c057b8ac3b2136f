#include "plugins/simple/relay.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>
#include <thread>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/launch.hpp"
#include "libupmi/base/sockets.hpp"
#include "libupmi/base/waiting.hpp"
#include "libupmi/wire/pmi1.hpp"
#include "libupmi/wire/pmi2.hpp"
#include "plugins/common/rank_claim.hpp"
#include "plugins/simple/requester.hpp"

namespace upmi::plugins::simple {
namespace {

constexpr std::size_t chunk_size = 4096;

bool is_frame(std::string_view bytes) {
  return bytes.size() >= wire::pmi2::header_size &&
         wire::pmi2::parse_header(bytes.substr(0, wire::pmi2::header_size));
}

// Removes the first line, spawn block or PMI-2 frame from `bytes`, once all of it is there.
std::optional<std::string> take_message(std::string& bytes) {
  std::size_t size = 0;
  if (is_frame(bytes)) {
    const std::string_view header(bytes.data(), wire::pmi2::header_size);
    size = header.size() + wire::pmi2::parse_header(header).value_or(0);
  } else {
    const std::string_view end =
        bytes.starts_with(wire::pmi1::block_start) ? wire::pmi1::block_end : "\n";
    if (const std::size_t at = bytes.find(end); at != std::string::npos) size = at + end.size();
  }
  if (size == 0 || size > bytes.size()) return std::nullopt;
  std::string message = bytes.substr(0, size);
  bytes.erase(0, size);
  return message;
}

// Empty for a spawn block.
std::string_view command_of(std::string_view message) {
  if (is_frame(message)) message.remove_prefix(wire::pmi2::header_size);
  if (take_until(message, '=') != "cmd") return {};
  return message.substr(0, message.find_first_of(" ;\n"));
}

void complain(std::string_view text) { write_all(STDERR_FILENO, concat("upmi: ", text, '\n')); }

// A static libupmi may be part of a module that the program unloads, but the relay's thread and
// exit handler remain.
void stay_loaded() {
  Dl_info home{};
  if (dladdr(reinterpret_cast<void*>(&stay_loaded), &home) == 0) return;
  dlopen(home.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

// Puts `socket` where an MPI library looks for the launcher.
void offer_as_pmi_fd(Connection& connection, Descriptor socket) {
  // The mark tells other copies of libupmi in this process that the socket is a relay's.
  fcntl(socket.get(), F_SETOWN, getpid());
  if (connection.owned) {
    // The launcher gave PMI_PORT, where MPI's connection would replace ours. MPI prefers PMI_FD.
    setenv("PMI_RANK", concat(connection.rank).c_str(), 1);
    setenv("PMI_SIZE", concat(connection.size).c_str(), 1);
    setenv("PMI_FD", concat(socket.release()).c_str(), 1);
    return;
  }
  connection.owned.reset(
      check(fcntl(connection.socket, F_DUPFD_CLOEXEC, STDERR_FILENO + 1), "copy PMI_FD"));
  const int pmi_fd = connection.socket.exchange(connection.owned.get());
  check(dup3(socket.get(), pmi_fd, O_CLOEXEC), "replace PMI_FD");
}

}  // namespace

void Relay::install(const std::shared_ptr<Connection>& connection, bool mpi_is_initialised) {
  stay_loaded();
  auto [ours, theirs] = socket_pair();
  check(fcntl(ours.get(), F_SETFL, O_NONBLOCK), "prepare the relay's socket");
  const auto mpi = mpi_is_initialised ? Finalizer::Mpi::in_session : Finalizer::Mpi::not_started;
  auto* const relay = new Relay(connection, hold_in_this_process(std::move(ours)), mpi);
  run_detached([relay] { relay->run(); });
  const auto at_exit = [](int status, void* self) {
    guarded(nullptr, [&] { static_cast<Relay*>(self)->note_exit(status); });
  };
  if (on_exit(at_exit, relay) != 0) throw std::bad_alloc();
  offer_as_pmi_fd(*connection, std::move(theirs));
  connection->relay = relay;
}

Relay::Relay(std::shared_ptr<Connection> connection, int mpi_socket, Finalizer::Mpi mpi)
    : connection_(std::move(connection)),
      process_(getpid()),
      version_(connection_->version),
      mpi_socket_(mpi_socket),
      mpi_identity_(socket_identity(mpi_socket)),
      finalizer_(*connection_, mpi_socket, mpi),
      to_mpi_(mpi_socket_, mpi_identity_),
      to_launcher_(connection_->socket, connection_->identity),
      turn_(connection_->turn, std::defer_lock) {}

bool Relay::has_unread_requests() const {
  int unread = 0;
  return socket_identity(mpi_socket_) == mpi_identity_ &&
         ioctl(mpi_socket_, FIONREAD, &unread) == 0 && unread > 0;
}

// A later exit handler may still finalize a client or MPI, as MPICH 5's does.
void Relay::note_exit(int status) {
  if (getpid() != process_) return;
  // MPI may have written an abort, which the thread has yet to pass on.
  constexpr int most_naps = 1000;
  for (int naps = 0; naps < most_naps && has_unread_requests(); ++naps) {
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
  }
  const std::unique_lock turn(connection_->turn, std::try_to_lock);
  if (turn) finalizer_.set_exit_status(status);
}

void Relay::run() noexcept {
  upmi_error error{};
  const upmi_status status = guarded(&error, [&] { serve(); });
  // If the launcher or MPI has gone away, MPI notices for itself.
  if (status != UPMI_OK && status != UPMI_ELAUNCHER) {
    guarded(nullptr, [&] { complain(concat("MPI cannot reach the launcher: ", error.text)); });
  }
  if (turn_) {
    if (owed_replies_ > 0) connection_->state = Connection::State::broken;
    turn_.unlock();
  }
  if (socket_identity(mpi_socket_) == mpi_identity_) shutdown(mpi_socket_, SHUT_RDWR);
}

void Relay::serve() {
  while (true) {
    // After an abort, MPI may wait for the launcher to hang up.
    const bool watches_launcher = owed_replies_ > 0 || mpi_has_aborted_;
    pollfd watched[] = {{mpi_socket_, POLLIN, 0},
                        {watches_launcher ? connection_->socket.load() : -1,
                         static_cast<short>(owed_replies_ > 0 ? POLLIN : POLLRDHUP), 0}};
    if (poll(watched, 2, -1) < 0 && errno != EINTR) throw SystemError("wait for a request");
    if (watched[1].revents != 0) {
      if (owed_replies_ == 0) return;
      pass_replies();
    }
    if (watched[0].revents != 0 && !take_requests()) return;
  }
}

// Returns false once MPI has closed its socket.
bool Relay::take_requests() {
  require_same_socket(mpi_socket_, mpi_identity_);
  // The bytes stay in the socket until they have been passed on, so that the exit handler and the
  // keeper see an abort that is still on its way.
  char chunk[chunk_size];
  const ssize_t size = recv(mpi_socket_, chunk, sizeof chunk, MSG_PEEK);
  if (size <= 0) return size < 0 && errno == EAGAIN;
  requests_.append(chunk, static_cast<std::size_t>(size));
  while (const auto request = take_message(requests_)) handle(*request);
  return recv(mpi_socket_, chunk, static_cast<std::size_t>(size), 0) == size;
}

void Relay::handle(std::string_view request) {
  const std::string_view command = command_of(request);
  // After a refused init MPI goes on in its own version of PMI, which Slurm cannot read.
  const bool is_unreadable =
      connection_->server == Server::slurm && is_frame(request) != (version_ == 2);
  if (mpi_has_aborted_) return;  // MVAPICH's message goes on for more lines.
  // An abort has no reply, and waits for no client.
  if (command == "abort") {
    mpi_has_aborted_ = true;
    return to_launcher_.send(is_unreadable ? bare_abort_request(version_) : request,
                             UPMI_NO_DEADLINE);
  }

  if (!turn_) turn_.lock();
  if (const auto reply = local_reply(request)) {
    if (owed_replies_ == 0) turn_.unlock();
    return to_mpi_.send(*reply, UPMI_NO_DEADLINE);
  }
  if (connection_->state != Connection::State::open) {
    throw Failure(UPMI_ESTATE,
                  "a client of libupmi has ended the rank's only connection, or has left it in "
                  "mid-request; call MPI_Init before the last client's finalize");
  }
  if (is_unreadable) throw serves_only(version_);
  finalizer_.set_mpi(Finalizer::Mpi::in_session);
  to_launcher_.send(request, UPMI_NO_DEADLINE);
  // All blocks of a spawn share one reply.
  if (!command.empty() || owed_replies_ == 0) ++owed_replies_;
}

// Answers a request that must not reach the launcher. Returns nullopt for any other request.
std::optional<std::string> Relay::local_reply(std::string_view request) {
  using wire::pmi1::line;
  const std::string_view command = command_of(request);
  wire::Fields fields;
  if (command == "finalize") {
    finalizer_.set_mpi(Finalizer::Mpi::finalized);
    if (!is_frame(request)) return line("finalize_ack", "rc", 0);
    std::string body(request.substr(wire::pmi2::header_size));
    wire::pmi2::parse_body(body, fields);
    wire::pmi2::Frame reply("finalize-response");
    if (const auto thread = fields.find("thrid")) reply.add("thrid", *thread);
    return reply.add("rc", 0).bytes();
  }
  if (command != "init" || connection_->server != Server::slurm) return std::nullopt;
  wire::pmi1::parse_line(trim(request), fields);
  const int wanted = fields.number("pmi_version").value_or(0);
  if (wanted != version_) {
    complain(concat("a library asks Slurm for PMI-", wanted, ", but libupmi has begun with PMI-",
                    version_,
                    " and Slurm serves only one version; call MPI_Init before the first "
                    "client is made, or set UPMI_METHODS=libpmi"));
  }
  return line("response_to_init", "rc", wanted == version_ ? 0 : -1, "pmi_version", version_,
              "pmi_subversion", version_ == 1 ? 1 : 0);
}

void Relay::pass_replies() {
  require_same_socket(connection_->socket, connection_->identity);
  replies_ += to_launcher_.read_some(UPMI_NO_DEADLINE);
  while (const auto reply = take_message(replies_)) {
    // Free the turn first: once MPI has its reply it may exit, and the exit handler needs the turn.
    if (owed_replies_ > 0 && --owed_replies_ == 0) turn_.unlock();
    to_mpi_.send(*reply, UPMI_NO_DEADLINE);
  }
}

}  // namespace upmi::plugins::simple
