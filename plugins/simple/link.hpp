// A conversation with a PMI server, as far as both wire versions share it: the init line, the
// lock-step of requests, and what upmi's own server adds (libupmi/wire/fast.hpp).
#pragma once

#include <upmi/plugin.h>

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "libupmi/base/failure.hpp"
#include "libupmi/wire/fields.hpp"
#include "plugins/simple/channel.hpp"
#include "plugins/simple/connection.hpp"

namespace upmi::plugins::simple {

// What upmi's server says in its init reply.
struct Offer {
  std::string kvsname;
  int appnum = 0;
  int universe_size = 0;
};

// A drop-in may well be serving an MPI library, so it neither makes room for one, nor says that the
// rank goes on after its finalize.
enum class Role { runtime, drop_in };

// The connection is then ready for a link of the other wire version.
struct VersionRefused : Failure {
  explicit VersionRefused(int served)
      : Failure(UPMI_ELAUNCHER, "the launcher serves only PMI-", served, " to this rank") {}
};

class Link {
 public:
  static void probe(const upmi_host& host);

  // Claims a connection, and opens or joins its session in wire version 1 or 2.
  Link(const upmi_host& host, int version, Role role, upmi_deadline deadline);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link();

  int rank() const { return connection_->rank; }
  int size() const { return connection_->size; }
  // How many clients of this process have joined the session before. They share its keys.
  int predecessors() const { return predecessors_; }
  const std::optional<Offer>& offer() const { return offer_; }

  // The fields hold until the next request. Their `rc` is the caller's to judge.
  const wire::Fields& request(std::string_view line, std::string_view reply_command,
                              upmi_deadline deadline);
  const wire::Fields& request_frame(std::string_view command, std::string_view frame,
                                    upmi_deadline deadline);

  // For an abort, which has no reply and may come from any thread.
  void send_abort(std::string_view request);
  void abort_with_code(int code, std::string_view message);

  // Ends the session, unless something else in this process needs it, or may do so later.
  void finalize(upmi_deadline deadline);

  bool is_fast() const { return fast_; }
  void fast_exchange(std::span<const upmi_entry> entries, upmi_deadline deadline);

  // True from the first fast exchange on. Then `find` answers every get.
  bool holds_store() const { return holds_store_; }
  std::optional<std::string_view> find(std::string_view key) const;

 private:
  void trace_request(std::string_view request) const;
  void send(std::string_view request, upmi_deadline deadline);
  void join(upmi_deadline deadline);
  void learn_place(upmi_deadline deadline);
  void greet(upmi_deadline deadline);
  bool ask_more_if_unanswered(upmi_deadline deadline);
  void end_session(bool of_runtime, upmi_deadline deadline);
  // These two need the connection's turn.
  const wire::Fields& converse(std::string_view line, std::string_view reply_command,
                               upmi_deadline deadline);
  const wire::Fields& converse_frame(std::string_view command, std::string_view frame,
                                     upmi_deadline deadline);
  const wire::Fields& read_reply(std::string_view command, upmi_deadline deadline);

  const upmi_host& host_;
  const int version_;
  const Role role_;
  std::shared_ptr<Connection> connection_;
  Channel channel_;
  bool is_client_ = false;  // It counts among the connection's.
  int predecessors_ = 0;
  wire::Fields reply_;
  std::string frame_;
  std::optional<Offer> offer_;
  bool fast_ = false;
  bool holds_store_ = false;
  std::vector<Mapping> segments_;
};

bool succeeded(const wire::Fields& reply);

// Passes a reply through, or throws with the launcher's reason for refusing `what`.
const wire::Fields& accepted(const wire::Fields& reply, std::string_view what);

// Throws if the field is missing.
int number_in(const wire::Fields& reply, std::string_view name);
std::string_view text_in(const wire::Fields& reply, std::string_view name);

}  // namespace upmi::plugins::simple
