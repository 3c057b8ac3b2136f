// A client's membership of a PMI session, which lasts from an init to a finalize.
#pragma once

#include <upmi/plugin.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "plugins/simple/connection.hpp"
#include "plugins/simple/requester.hpp"

namespace upmi::plugins::simple {

// Whom a link serves. A drop-in may itself be serving an MPI library, so only a runtime makes room
// for MPI, and only a runtime tells upmi's server that the rank goes on after its finalize.
enum class Role {
  runtime,  // A client of libupmi's own interface.
  libpmi,   // The drop-in that needs PMI-1.
  libpmi2,  // The drop-in that prefers PMI-2.
};

// What upmi's server adds to its reply to an init (libupmi/wire/fast.hpp).
struct Offer {
  std::string kvsname;
  int appnum = 0;
  bool has_fast_path = false;  // False also if UPMI_FAST_PATH declines it.
};

// Holds a claim on a connection. The first link on a connection sends the init, later links join
// that session, and the last to finalize ends it. Destroying a link sends nothing.
//
// One Method owns the link, and calls it from one thread at a time. Each call takes the
// connection's turn, so the links of one connection may be used by different threads.
class Link {
 public:
  Link(const upmi_host& host, Role role, upmi_deadline deadline);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link();

  // These never change, so any thread may call them.
  int rank() const { return connection_->rank; }
  int size() const { return connection_->size; }
  Server server() const { return connection_->server; }
  int version() const { return version_; }
  int predecessors() const { return predecessors_; }  // Links that joined the session earlier.
  const std::optional<Offer>& offer() const { return offer_; }

  // As Requester::ask.
  const wire::Fields& request(std::string_view line, std::string_view reply_command,
                              upmi_deadline deadline);
  const wire::Fields& request(const wire::pmi2::Frame& frame, upmi_deadline deadline);

  // For what needs no turn: an abort, and the descriptors that came with a reply.
  Requester& requester() { return requester_; }

  // Leaves the session. Ends it too, unless another client or MPI may still need it.
  void finalize(upmi_deadline deadline);

 private:
  void join(upmi_deadline deadline);

  // These need the connection's turn.
  bool shares_with_mpi() const { return role_ == Role::runtime && !connection_->is_private; }
  void require_not_held() const;
  void learn_rank_and_size(upmi_deadline deadline);
  void open_session(int version, upmi_deadline deadline);
  void init(int version, upmi_deadline deadline);
  bool prod_if_unanswered(upmi_deadline deadline);
  void end_session(bool rank_goes_on, upmi_deadline deadline);

  const Role role_;
  std::shared_ptr<Connection> connection_;
  Requester requester_;
  bool is_member_ = false;  // Whether Connection::clients counts this link.
  int version_ = 0;
  int predecessors_ = 0;
  std::optional<Offer> offer_;
};

}  // namespace upmi::plugins::simple
