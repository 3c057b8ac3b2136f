#include "plugins/simple/connection.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <optional>
#include <thread>
#include <vector>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/launch.hpp"
#include "libupmi/base/sockets.hpp"
#include "libupmi/base/waiting.hpp"
#include "libupmi/wire/connector.hpp"
#include "plugins/common/rank_claim.hpp"
#include "plugins/simple/channel.hpp"

namespace upmi::plugins::simple {
namespace {

// The connections of this process. A forked child inherits a copy, in which `process` is its
// parent.
struct Claims {
  std::mutex mutex;
  pid_t process = 0;
  ino_t launcher = 0;  // The identity of the connector or of PMI_FD; 0 for PMI_PORT.
  std::shared_ptr<Connection> shared;
  std::vector<std::shared_ptr<Connection>> left_open;  // Private, and their clients are gone.
};

// Never destroyed: clients may be in use until the very end.
Claims& claims() {
  static auto* const instance = new Claims;
  return *instance;
}

// A launcher that runs as a rank passes our variables on, and perhaps our descriptors. But it
// replaces PMI_FD with a socket of its own making.
std::optional<int> find_connector() {
  const auto address =
      wire::connector::parse(environment_variable(wire::connector::variable).value_or(""));
  const int pmi_fd = environment_number("PMI_FD").value_or(-1);
  if (!address || pmi_fd < 0 || pmi_fd > INT_MAX - wire::connector::distance_from_pmi_fd)
    return std::nullopt;
  const int connector = pmi_fd + wire::connector::distance_from_pmi_fd;
  if (address->socket == 0 || socket_identity(connector) != address->socket) return std::nullopt;
  if (is_pair_from_another_process(pmi_fd) && maker_of(pmi_fd) != maker_of(connector)) {
    return std::nullopt;
  }
  return connector;
}

Descriptor connect_through(int connector, upmi_deadline deadline) {
  auto [ours, theirs] = socket_pair();
  const int attached[] = {theirs.get()};
  const std::string_view address = environment_variable(wire::connector::variable).value_or("");
  while (send_some(connector, address, attached) < 0) {
    if (errno == ETOOMANYREFS) {
      // Too many descriptors are in flight. No event tells when the launcher has taken some.
      if (deadline_after({}) > deadline) throw_timed_out();
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    } else if (errno == EAGAIN) {
      await_ready(connector, POLLOUT, deadline);
    } else {
      const int error = errno;
      inherited_socket();  // Throws the real cause, if a wrapper has closed PMI_FD.
      throw Failure(UPMI_ELAUNCHER, "the launcher takes no connection: ", error_text(error));
    }
  }
  return std::move(ours);
}

std::shared_ptr<Connection> claim_private(int connector, upmi_deadline deadline) {
  // As with PMI_FD, a program that this one runs is no part of the job.
  check(fcntl(connector, F_SETFD, FD_CLOEXEC), "make the connector close-on-exec");
  const int pmi_fd = connector - wire::connector::distance_from_pmi_fd;
  if (is_pair_from_another_process(pmi_fd)) keep_from_children(pmi_fd);

  auto& left_open = claims().left_open;
  const auto reusable = std::ranges::find_if(left_open, [](const auto& each) {
    return each->state == Connection::State::open && each->is_intact();
  });
  if (reusable != left_open.end()) {
    auto connection = std::move(*reusable);
    left_open.erase(reusable);
    return connection;
  }
  auto connection = std::make_shared<Connection>(-1, connect_through(connector, deadline));
  connection->is_private = true;
  return connection;
}

// Needs the lock of the claims.
bool relay_reaches_launcher(const Claims& own) {
  return own.shared && own.shared->relay != nullptr && own.shared->is_intact();
}

std::shared_ptr<Connection> claim_shared(std::optional<int> inherited, upmi_deadline deadline) {
  if (!inherited) {
    const std::string_view port = environment_variable("PMI_PORT").value_or("");
    claim_rank(concat(port, ' ', environment_variable("PMI_ID").value_or("")));
    return std::make_shared<Connection>(-1, connect_to(port, deadline));
  }
  auto connection = std::make_shared<Connection>(*inherited, Descriptor());
  claim_rank(concat("socket ", connection->identity));
  if (is_relay_of_this_process(*inherited)) {
    connection->server = Server::relay;
  } else if (pmi_server_is_slurms()) {
    connection->server = Server::slurm;
    claim_slurm_task();  // A child, which gets no PMI_FD, would turn to Slurm's libpmi.
  }
  keep_from_children(*inherited);
  return connection;
}

Failure belongs_to_parent() {
  return Failure(UPMI_ESTATE, "the PMI connection belongs to the process that forked this one");
}

}  // namespace

Connection::Connection(int inherited, Descriptor opened)
    : owned(std::move(opened)),
      socket(owned ? owned.get() : inherited),
      identity(socket_identity(socket)) {}

Connection::~Connection() {
  if (!is_intact()) owned.release();
}

bool Connection::is_intact() const { return socket_identity(socket) == identity; }

void Connection::require_usable() const {
  if (state == State::spent) {
    throw Failure(UPMI_ESTATE,
                  "this process has used its PMI connection before, and this launcher allows "
                  "only one init; keep the first client, or launch with upmi start");
  }
  if (state == State::broken) {
    throw Failure(UPMI_ESTATE, "an earlier client left the PMI connection in mid-request");
  }
}

// The mark is the socket's owner for SIGIO, which is otherwise unused: nobody sets O_ASYNC.
void Connection::set_mark(bool in_use) const {
  if (is_private || server == Server::relay || !is_intact()) return;
  fcntl(socket, F_SETOWN, in_use ? getpid() : 0);
}

bool Connection::is_marked() const { return !is_private && fcntl(socket, F_GETOWN) == getpid(); }

bool has_connector() { return find_connector().has_value(); }

bool has_relay() {
  const std::lock_guard lock(claims().mutex);
  return relay_reaches_launcher(claims());
}

std::shared_ptr<Connection> claim_connection(upmi_deadline deadline) {
  Claims& own = claims();
  const std::lock_guard lock(own.mutex);
  if (relay_reaches_launcher(own)) {
    if (own.process != getpid()) throw belongs_to_parent();
    return own.shared;
  }
  const std::optional<int> connector = find_connector();
  const std::optional<int> inherited = connector ? connector : inherited_socket();
  const ino_t launcher = inherited ? socket_identity(*inherited) : 0;
  if (own.process != 0 && own.launcher == launcher && own.process != getpid()) {
    throw belongs_to_parent();
  }
  if (own.launcher != launcher) own.shared = nullptr;
  own.process = getpid();
  own.launcher = launcher;
  if (connector) return claim_private(*connector, deadline);
  if (!own.shared) own.shared = claim_shared(inherited, deadline);
  return own.shared;
}

void give_back(std::shared_ptr<Connection> connection) noexcept {
  if (!connection->is_private || connection->state == Connection::State::fresh) return;
  // Another thread may have held the lock when this process was forked.
  if (claims().process != getpid()) return;
  const std::lock_guard lock(claims().mutex);
  guarded(nullptr, [&] { claims().left_open.push_back(std::move(connection)); });
}

}  // namespace upmi::plugins::simple
