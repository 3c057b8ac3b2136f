#include "plugins/simple/link.hpp"

#include <chrono>
#include <utility>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/launch.hpp"
#include "libupmi/base/waiting.hpp"
#include "libupmi/wire/fast.hpp"
#include "libupmi/wire/pmi1.hpp"
#include "plugins/simple/mpi_library.hpp"
#include "plugins/simple/relay.hpp"

namespace upmi::plugins::simple {
namespace {

using State = Connection::State;
using wire::pmi1::line;

int preferred_version(Role role, Server server, const MpiLibrary& mpi) {
  // Flux would refuse PMI-2, and warn the user of Slurm's library.
  if (role == Role::libpmi2) return environment_variable("FLUX_PMI_LIBRARY_PATH") ? 1 : 2;
  // Slurm serves one version to all tasks of a node, so take the version that MPI needs.
  return server == Server::slurm && mpi.speaks_pmi2 ? 2 : 1;
}

std::optional<Offer> offer_in(const wire::Fields& reply) {
  if (reply.number("upmi") < 1) return std::nullopt;
  return Offer{.kvsname = std::string(text_in(reply, "upmi_kvsname")),
               .appnum = number_in(reply, "upmi_appnum"),
               .has_fast_path = reply.number("upmi_fast") == wire::fast::version &&
                                environment_variable("UPMI_FAST_PATH") != "0"};
}

}  // namespace

Link::Link(const upmi_host& host, Role role, upmi_deadline deadline)
    : role_(role), connection_(claim_connection(deadline)), requester_(host, *connection_) {
  try {
    join(deadline);
  } catch (...) {
    give_back(connection_);
    throw;
  }
}

Link::~Link() {
  if (is_member_) --connection_->clients;
  give_back(std::move(connection_));
}

void Link::join(upmi_deadline deadline) {
  Connection& connection = *connection_;
  const auto turn = lock_by(connection.turn, deadline);
  connection.require_usable();
  require_not_held();
  if (connection.rank < 0) learn_rank_and_size(deadline);

  const MpiLibrary mpi = shares_with_mpi() ? MpiLibrary::find() : MpiLibrary{};
  const int preferred = preferred_version(role_, connection.server, mpi);
  if (connection.server == Server::upmi) {
    // Every client sends an init to upmi's server, for the offer. A client that was destroyed may
    // have left its session open: end that session first, unless MPI is in it too.
    if (connection.state == State::open && !mpi.has_started()) end_session(false, deadline);
    open_session(preferred, deadline);
  } else if (connection.state == State::fresh) {
    if (connection.server == Server::slurm && mpi.has_started()) {
      // MPI has opened the session, and Slurm would not answer a second init.
      connection.state = State::open;
      connection.version = preferred;
    } else {
      open_session(preferred, deadline);
    }
  }
  version_ = connection.version;
  if (connection.state != State::open || (role_ == Role::libpmi && version_ != 1)) {
    throw serves_only(version_);
  }

  connection.set_mark(true);
  if (shares_with_mpi() && may_load_mpi() && connection.server != Server::upmi &&
      connection.relay == nullptr) {
    Relay::install(connection_, mpi.stage == MpiLibrary::Stage::initialised);
  }
  if (Relay* relay = connection.relay) relay->finalizer().set_clients_finalized(false);
  predecessors_ = connection.past_clients++;
  ++connection.clients;
  is_member_ = true;
}

// The clients of a process can share a connection, with two exceptions.
void Link::require_not_held() const {
  const Connection& connection = *connection_;
  if (connection.state == State::open) {
    // Under upmi's server, each client would take the shared memory that is meant for the other.
    if (connection.server != Server::upmi || connection.clients == 0) return;
    throw Failure(UPMI_ESTATE,
                  "another client in this process holds the rank's only PMI connection; finalize "
                  "that one first, or launch with upmi start and no wrapper that closes "
                  "descriptors");
  }
  // The clients of two copies of libupmi would use the same keys. A drop-in has no such keys, so
  // the other copy's relay can serve it as it serves MPI.
  const bool is_served_like_mpi = connection.server == Server::relay && role_ != Role::runtime;
  if (!connection.is_marked() || is_served_like_mpi) return;
  throw Failure(UPMI_ESTATE,
                "another copy of libupmi in this process holds the rank's only PMI connection; use "
                "the shared libupmi throughout, make its client before a drop-in's init, or launch "
                "with upmi start");
}

// With PMI_FD they are in the environment. With PMI_PORT the launcher sends them.
void Link::learn_rank_and_size(upmi_deadline deadline) {
  Connection& connection = *connection_;
  if (environment_variable("PMI_FD")) {
    connection.rank = environment_number("PMI_RANK").value_or(-1);
    connection.size = environment_number("PMI_SIZE").value_or(-1);
    return;
  }
  connection.state = State::broken;
  requester_.send(line("initack", "pmiid", environment_number("PMI_ID").value_or(-1)), deadline);
  accepted(requester_.read_reply("initack", deadline), "initack");
  connection.size = number_in(requester_.read_reply("set", deadline), "size");
  connection.rank = number_in(requester_.read_reply("set", deadline), "rank");
  requester_.read_reply("set", deadline);  // The debug level.
  connection.state = State::fresh;
}

// Tries `version`, then the other version if the role can use it. Adds the likely cause to an
// error.
void Link::open_session(int version, upmi_deadline deadline) try {
  init(version, deadline);
  if (connection_->state == State::fresh && role_ != Role::libpmi) {
    init(connection_->version, deadline);
  }
} catch (const Failure& failure) {
  if (failure.status != UPMI_ELAUNCHER) throw;
  if (connection_->is_private) {
    // upmi's server refuses a rank whose wrapper has closed PMI_FD. This throws if that is so.
    inherited_socket();
    throw;
  }
  throw Failure(failure.status, failure.what(),
                " (Hydra and Slurm serve one init for each rank; has an earlier program or an MPI "
                "library used it?)");
}

// Sends one init. Afterwards the connection has the version that the launcher serves. It is open,
// or fresh if the launcher waits for another init in that version.
void Link::init(int version, upmi_deadline deadline) {
  Connection& connection = *connection_;
  const bool is_slurm = connection.server == Server::slurm;
  connection.state = State::broken;
  requester_.send(
      version == 1 ? wire::pmi1::init_request : "cmd=init pmi_version=2 pmi_subversion=0\n",
      deadline);
  const bool has_prodded = is_slurm && version == 1 && prod_if_unanswered(deadline);
  const wire::Fields& reply = requester_.read_reply("response_to_init", deadline);

  const int other_version = version == 1 ? 2 : 1;
  if (reply.number("pmi_version") == other_version || (version == 2 && !succeeded(reply))) {
    // Slurm names the version of the node's first task, and expects no further init.
    connection.state = is_slurm ? State::open : State::fresh;
    connection.version = other_version;
    return;
  }
  connection.state = State::spent;  // In case the reply is a refusal.
  offer_ = offer_in(accepted(reply, "init"));
  if (offer_) connection.server = Server::upmi;
  if (has_prodded) requester_.read_reply("maxes", deadline);
  connection.state = State::open;
  connection.version = version;
}

// Tells a Slurm that is slow from one that ignores the init, because an earlier program has sent
// one. After a second this sends get_maxes, and returns true. A slow Slurm answers both requests in
// order. The other answers only get_maxes, so that the init fails instead of hanging.
bool Link::prod_if_unanswered(upmi_deadline deadline) {
  const Channel& channel = requester_.channel();
  while (true) {
    const upmi_deadline next_check = deadline_after(std::chrono::seconds(1));
    if (next_check >= deadline || channel.has_input(next_check)) return false;
    // If the init were still unread, Slurm would take the two requests for one.
    if (channel.is_drained()) break;
  }
  requester_.send(line("get_maxes"), deadline);
  return true;
}

const wire::Fields& Link::request(std::string_view line, std::string_view reply_command,
                                  upmi_deadline deadline) {
  const Uncancellable uncancellable;
  const auto turn = lock_by(connection_->turn, deadline);
  return requester_.ask(line, reply_command, deadline);
}

const wire::Fields& Link::request(const wire::pmi2::Frame& frame, upmi_deadline deadline) {
  const Uncancellable uncancellable;
  const auto turn = lock_by(connection_->turn, deadline);
  return requester_.ask(frame, deadline);
}

void Link::finalize(upmi_deadline deadline) {
  Connection& connection = *connection_;
  const auto turn = lock_by(connection.turn, deadline);
  is_member_ = false;
  if (--connection.clients > 0) return;
  if (Relay* relay = connection.relay) {
    require_same_socket(connection.socket, connection.identity);
    relay->finalizer().set_clients_finalized(true);
  } else if (shares_with_mpi() && MpiLibrary::find().has_started()) {
    // This is upmi's server without the connector. MPI is in the session, and sends the finalize.
    connection.set_mark(false);
  } else {
    end_session(role_ == Role::runtime, deadline);
  }
}

void Link::end_session(bool rank_goes_on, upmi_deadline deadline) {
  Connection& connection = *connection_;
  const bool is_upmi = connection.server == Server::upmi;
  if (connection.version == 2) {
    accepted(requester_.ask(wire::pmi2::Frame("finalize"), deadline), "finalize");
  } else {
    const std::string request =
        is_upmi ? line("finalize", wire::fast::runtime_field, rank_goes_on ? 1 : 0)
                : line("finalize");
    accepted(requester_.ask(request, "finalize_ack", deadline), "finalize");
  }
  connection.state = is_upmi ? State::fresh : State::spent;
  connection.past_clients = 0;
  connection.set_mark(false);
}

}  // namespace upmi::plugins::simple
