#include "plugins/simple/link.hpp"

#include <thread>

#include "libupmi/base/launch.hpp"
#include "libupmi/base/waiting.hpp"
#include "libupmi/wire/fast.hpp"
#include "libupmi/wire/pmi1.hpp"
#include "libupmi/wire/pmi2.hpp"
#include "libupmi/wire/segment.hpp"
#include "plugins/common/mpi_library.hpp"
#include "plugins/common/table.hpp"
#include "plugins/simple/beside_mpi.hpp"
#include "plugins/simple/relay.hpp"

namespace upmi::plugins::simple {
namespace {

using Condition = Connection::Condition;
using wire::pmi1::line;

Failure unexpected(std::string_view reply, std::string_view expected) {
  return Failure(UPMI_ELAUNCHER, "the launcher sent ", quote(reply), " in place of ", expected);
}

void require_usable(const Connection& connection) {
  if (connection.condition == Condition::spent) {
    throw Failure(UPMI_ESTATE,
                  "this process has used its PMI connection before, and this launcher allows "
                  "only one init; keep the first client, or launch with upmi start");
  }
  if (connection.condition == Condition::broken) {
    throw Failure(UPMI_ESTATE, "an earlier client left the PMI connection in mid-request");
  }
}

}  // namespace

void Link::probe(const upmi_host& /*host*/) {
  if (has_relay()) return;
  const bool is_private = has_connector();
  if (!is_private) require_not_closed_by_mpi();
  if (is_private || inherited_socket()) {
    const auto rank = environment_number("PMI_RANK");
    if (rank >= 0 && environment_number("PMI_SIZE") > rank) return;
    throw Failure(UPMI_ENOMETHOD, "PMI_FD is set, but PMI_RANK and PMI_SIZE do not name a rank");
  }
  require_pmi_server();
  if (!environment_number("PMI_ID")) {
    throw Failure(UPMI_ENOMETHOD, "PMI_PORT is set, but PMI_ID is not a number");
  }
}

Link::Link(const upmi_host& host, int version, Role role, upmi_deadline deadline)
    : host_(host),
      version_(version),
      role_(role),
      connection_(claim_connection(deadline)),
      channel_(connection_->socket, connection_->identity) {
  try {
    join(deadline);
  } catch (...) {
    give_back(connection_);
    throw;
  }
}

Link::~Link() {
  if (is_client_) --connection_->clients;
  give_back(std::move(connection_));
}

void Link::join(upmi_deadline deadline) {
  Connection& connection = *connection_;
  const auto turn = lock_by(connection.turn, deadline);
  require_usable(connection);
  const bool is_open = connection.condition == Condition::open;
  // With upmi's server, each would take the shared memory that is meant for the other.
  const bool is_held =
      is_open ? connection.takes_inits && connection.clients > 0 : connection.is_marked();
  // A relay serves a drop-in as it does MPI. A second copy's clients would reuse the first's keys.
  if (is_held && !(connection.is_relayed && role_ == Role::drop_in)) {
    throw Failure(UPMI_ESTATE,
                  is_open ? "another client in this process holds the rank's only PMI connection; "
                            "finalize that one first, or launch with upmi start and no wrapper "
                            "that closes descriptors"
                          : "another copy of libupmi in this process holds the rank's only PMI "
                            "connection; use the shared libupmi throughout, make its client before "
                            "a drop-in's init, or launch with upmi start");
  }
  const bool may_meet_mpi = role_ == Role::runtime && !connection.is_private;
  const MpiLibrary mpi = may_meet_mpi ? MpiLibrary::find() : MpiLibrary{};
  if (is_open && connection.takes_inits && !mpi.has_started()) end_session(false, deadline);
  if (connection.rank < 0) learn_place(deadline);
  // Slurm would not answer another init. upmi's server says more in its answer than yes.
  const bool needs_no_init =
      is_open ? !connection.takes_inits : mpi.has_started() && connection.is_slurms;
  if (!needs_no_init) {
    greet(deadline);
  } else if (is_open && connection.version != version_) {
    throw VersionRefused(connection.version);
  }
  connection.condition = Condition::open;
  connection.version = version_;
  connection.set_mark(true);
  if (may_meet_mpi && may_load_mpi() && !connection.takes_inits && connection.relay == nullptr) {
    Relay::install(connection_, mpi.stage == MpiLibrary::Stage::initialised);
  }
  if (Relay* relay = connection.relay) relay->set_clients_finalized(false);
  predecessors_ = connection.past_clients++;
  ++connection.clients;
  is_client_ = true;
}

void Link::finalize(upmi_deadline deadline) {
  Connection& connection = *connection_;
  const auto turn = lock_by(connection.turn, deadline);
  segments_.clear();
  is_client_ = false;
  if (--connection.clients > 0) return;
  if (Relay* relay = connection.relay) {
    require_same_socket(connection.socket, connection.identity);
    return relay->set_clients_finalized(true);
  }
  // Under upmi's server without the connector, an MPI library that has started sends the finalize.
  if (role_ == Role::runtime && !connection.is_private && MpiLibrary::find().has_started()) {
    return connection.set_mark(false);
  }
  end_session(role_ == Role::runtime, deadline);
}

void Link::end_session(bool of_runtime, upmi_deadline deadline) {
  Connection& connection = *connection_;
  if (version_ == 2) {
    accepted(converse_frame("finalize", wire::pmi2::Frame("finalize").bytes(), deadline),
             "finalize");
  } else {
    const std::string request =
        connection.takes_inits ? line("finalize", wire::fast::runtime_field, of_runtime ? 1 : 0)
                               : line("finalize");
    accepted(converse(request, "finalize_ack", deadline), "finalize");
  }
  connection.condition = connection.takes_inits ? Condition::fresh : Condition::spent;
  connection.past_clients = 0;
  connection.set_mark(false);
}

void Link::learn_place(upmi_deadline deadline) {
  Connection& connection = *connection_;
  if (environment_variable("PMI_FD")) {
    connection.rank = environment_number("PMI_RANK").value_or(-1);
    connection.size = environment_number("PMI_SIZE").value_or(-1);
    return;
  }
  const int id = environment_number("PMI_ID").value_or(-1);
  connection.condition = Condition::broken;
  send(line("initack", "pmiid", id), deadline);
  accepted(read_reply("initack", deadline), "initack");
  connection.size = number_in(read_reply("set", deadline), "size");
  connection.rank = number_in(read_reply("set", deadline), "rank");
  read_reply("set", deadline);  // debug
}

// Slurm ignores a second init, but answers the next request; a slow server answers both, in order.
// That request must wait until the init has been read, or Slurm would take the two for one.
bool Link::ask_more_if_unanswered(upmi_deadline deadline) {
  while (true) {
    const upmi_deadline next_look = deadline_after(std::chrono::seconds(1));
    if (next_look >= deadline || channel_.has_input(next_look)) return false;
    if (!channel_.is_drained()) continue;
    send(line("get_maxes"), deadline);
    return true;
  }
}

void Link::greet(upmi_deadline deadline) {
  Connection& connection = *connection_;
  connection.condition = Condition::broken;
  const std::string_view init =
      version_ == 1 ? wire::pmi1::init_request : "cmd=init pmi_version=2 pmi_subversion=0\n";
  try {
    send(init, deadline);
    const bool asked_more =
        version_ == 1 && connection.is_slurms && ask_more_if_unanswered(deadline);
    read_reply("response_to_init", deadline);
    const int other_version = version_ == 1 ? 2 : 1;
    if (reply_.number("pmi_version") == other_version || (version_ == 2 && !succeeded(reply_))) {
      // Slurm names the version of the node's first task, and expects no further init.
      connection.condition = connection.is_slurms ? Condition::open : Condition::fresh;
      connection.version = other_version;
      throw VersionRefused(other_version);
    }
    connection.condition = Condition::spent;
    accepted(reply_, "init");
    if (asked_more) {
      read_reply("maxes", deadline);
      return;
    }
  } catch (const VersionRefused&) {
    throw;
  } catch (const Failure& failure) {
    if (failure.status != UPMI_ELAUNCHER) throw;
    if (connection.is_private) {
      inherited_socket();  // A rank whose wrapper has closed that is refused, and this says so.
      throw;
    }
    throw Failure(failure.status, failure.what(),
                  " (Hydra and Slurm serve one init for each rank; has an earlier program or an "
                  "MPI library used it?)");
  }
  if (reply_.number("upmi") < 1) return;
  offer_ = {std::string(text_in(reply_, "upmi_kvsname")), number_in(reply_, "upmi_appnum"),
            number_in(reply_, "upmi_universe")};
  fast_ = reply_.number("upmi_fast") == wire::fast::version &&
          environment_variable("UPMI_FAST_PATH") != "0";
  connection.takes_inits = true;
}

void Link::trace_request(std::string_view request) const {
  if (host_.trace != nullptr) trace(host_, "> ", printable(request.substr(0, request.find('\n'))));
}

void Link::send(std::string_view request, upmi_deadline deadline) {
  trace_request(request);
  channel_.send(request, deadline);
}

// The trace comes second, because it may block.
void Link::send_abort(std::string_view request) {
  // Hydra's proxy exits on an abort. If mpiexec still owes any rank a reply, it then dies of
  // SIGPIPE, without printing what the ranks wrote last. Nothing tells when it has caught up, and
  // to ask would be one more such request.
  const bool is_hydra = !offer_ && first_set({"MPI_LOCALNRANKS"});
  if (is_hydra) std::this_thread::sleep_for(std::chrono::milliseconds{200});
  // Slurm takes each read as one request, and would miss an abort behind another thread's barrier.
  const bool is_slurm = !offer_ && connection_->is_slurms;
  constexpr int most_naps = 3000;
  for (int naps = 0; is_slurm && naps < most_naps && !channel_.is_drained(); ++naps) {
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
  }
  channel_.send(request, UPMI_NO_DEADLINE);
  trace_request(request);
  // Hydra takes an exit for a failure of its own kind, and may act on that before the abort.
  // A relay would end with this process, before it has passed the abort on.
  if (is_hydra || connection_->is_relayed)
    channel_.await_hang_up(deadline_after(std::chrono::seconds(3)));
}

const wire::Fields& Link::request(std::string_view line, std::string_view reply_command,
                                  upmi_deadline deadline) {
  const Uncancellable uncancellable;
  const auto turn = lock_by(connection_->turn, deadline);
  return converse(line, reply_command, deadline);
}

const wire::Fields& Link::converse(std::string_view line, std::string_view reply_command,
                                   upmi_deadline deadline) {
  require_usable(*connection_);
  const Condition before = std::exchange(connection_->condition, Condition::broken);
  send(line, deadline);
  read_reply(reply_command, deadline);
  connection_->condition = before;
  return reply_;
}

const wire::Fields& Link::read_reply(std::string_view command, upmi_deadline deadline) {
  const std::string_view text = channel_.read_line(deadline);
  if (host_.trace != nullptr) trace(host_, "< ", printable(text));
  if (!wire::pmi1::parse_line(text, reply_) || reply_.command() != command) {
    throw unexpected(text, command);
  }
  return reply_;
}

const wire::Fields& Link::request_frame(std::string_view command, std::string_view frame,
                                        upmi_deadline deadline) {
  const auto turn = lock_by(connection_->turn, deadline);
  return converse_frame(command, frame, deadline);
}

const wire::Fields& Link::converse_frame(std::string_view command, std::string_view frame,
                                         upmi_deadline deadline) {
  const Condition before = std::exchange(connection_->condition, Condition::broken);
  send(frame, deadline);
  const std::string_view header = channel_.read(wire::pmi2::header_size, deadline);
  const auto size = wire::pmi2::parse_header(header);
  if (!size) throw unexpected(header, "a frame's length");
  frame_ = channel_.read(*size, deadline);
  if (host_.trace != nullptr) trace(host_, "< ", printable(frame_));
  const std::string expected = concat(command, "-response");
  if (!wire::pmi2::parse_body(frame_, reply_) || reply_.command() != expected) {
    throw unexpected(frame_, expected);
  }
  connection_->condition = before;
  return reply_;
}

void Link::abort_with_code(int code, std::string_view message) {
  if (offer_) return send_abort(line("abort", "exitcode", code, "message", message));
  // Hydra crashes without a code, and turns 256 into success. Flux shows the message; the others
  // have no use for one, and do not all survive its spaces.
  const bool is_hydra_or_slurm =
      first_set({"MPI_LOCALNRANKS"}) != nullptr || connection_->is_slurms;
  const bool says_why =
      !message.empty() &&
      (!is_hydra_or_slurm || first_set({"FLUX_PMI_LIBRARY_PATH", "FLUX_JOB_ID"}) != nullptr);
  constexpr std::size_t room = 900;  // In the 1024 bytes of a request.
  send_abort(
      says_why ? line("abort", "exitcode", exit_status(code), "error_msg", printable(message, room))
               : line("abort", "exitcode", exit_status(code)));
}

void Link::fast_exchange(std::span<const upmi_entry> entries, upmi_deadline deadline) {
  std::size_t size = 0;
  for (const upmi_entry& entry : entries) {
    size += wire::fast::encoded_size({view(entry.key), view(entry.value)});
  }
  std::string batch = line(wire::fast::barrier_request, "bytes", size);
  batch.reserve(batch.size() + size);
  for (const upmi_entry& entry : entries) {
    wire::fast::append_record(batch, {view(entry.key), view(entry.value)});
  }
  accepted(request(batch, wire::fast::barrier_reply, deadline), "the barrier");

  const std::vector<Descriptor> files = channel_.take_descriptors();
  const auto keep = static_cast<std::size_t>(number_in(reply_, "keep"));
  if (keep > segments_.size() || reply_.number<std::size_t>("segments") != files.size()) {
    throw Failure(UPMI_ELAUNCHER,
                  "the launcher's shared memory did not arrive whole; set UPMI_FAST_PATH=0 if "
                  "something relays PMI_FD");
  }
  segments_.resize(keep);
  for (const Descriptor& file : files) segments_.emplace_back(file.get());
  holds_store_ = true;
}

std::optional<std::string_view> Link::find(std::string_view key) const {
  for (std::size_t above = segments_.size(); above > 0; --above) {
    if (const auto value = wire::segment::find(segments_[above - 1].bytes(), key)) return value;
  }
  return std::nullopt;
}

// Hydra leaves `rc` out of most replies, and Slurm answers name requests with `info`.
bool succeeded(const wire::Fields& reply) {
  return reply.find("rc").value_or("0") == "0" && reply.find("info").value_or("ok") == "ok";
}

const wire::Fields& accepted(const wire::Fields& reply, std::string_view what) {
  if (succeeded(reply)) return reply;
  const auto reason = reply.find("msg") ? reply.find("msg") : reply.find("errmsg");
  throw Failure(UPMI_ELAUNCHER, "the launcher refused ", what, ": ",
                reason ? printable(*reason) : "rc=" + printable(reply.find("rc").value_or("")));
}

int number_in(const wire::Fields& reply, std::string_view name) {
  if (const auto number = reply.number(name)) return *number;
  throw Failure(UPMI_ELAUNCHER, "the launcher's ", reply.command(), " lacks a number for ", name);
}

std::string_view text_in(const wire::Fields& reply, std::string_view name) {
  if (const auto text = reply.find(name)) return *text;
  throw Failure(UPMI_ELAUNCHER, "the launcher's ", reply.command(), " lacks ", name);
}

}  // namespace upmi::plugins::simple
