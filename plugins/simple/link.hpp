// A conversation with a PMI server, as far as both wire versions share it: the init line, the
// lock-step of requests, and what upmi's own server adds (libupmi/wire/fast.hpp).
#pragma once

#include <upmi/plugin.h>

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "libupmi/wire/fields.hpp"
#include "plugins/simple/channel.hpp"
#include "plugins/simple/claim.hpp"

namespace upmi::plugins::simple {

// What upmi's server says in its init reply.
struct Offer {
  std::string kvsname;
  int appnum = 0;
  int universe_size = 0;
};

class Link {
 public:
  static void probe(const upmi_host& host);

  // Claims the socket, and opens a session in wire version 1 or 2.
  Link(const upmi_host& host, int version, upmi_deadline deadline);

  int rank() const { return rank_; }
  int size() const { return size_; }
  const std::optional<Offer>& offer() const { return offer_; }

  // The fields hold until the next request. Their `rc` is the caller's to judge.
  const wire::Fields& request(std::string_view line, std::string_view reply_command,
                              upmi_deadline deadline);
  const wire::Fields& request_frame(std::string_view command, std::string_view frame,
                                    upmi_deadline deadline);

  // For an abort, which has no reply and may come from any thread.
  void send_abort(std::string_view request);
  void abort_with_code(int code, std::string_view message);

  void note_finalized();

  bool is_fast() const { return fast_; }
  void fast_exchange(std::span<const upmi_entry> entries, upmi_deadline deadline);

  // True from the first fast exchange on. Then `find` answers every get.
  bool holds_store() const { return holds_store_; }
  std::optional<std::string_view> find(std::string_view key) const;

 private:
  void trace_request(std::string_view request) const;
  void send(std::string_view request, upmi_deadline deadline);
  void learn_place_from_port(upmi_deadline deadline);
  void learn_place_from_environment();
  void greet(int version, upmi_deadline deadline);
  bool ask_more_if_unanswered(upmi_deadline deadline);
  void end_unfinalized_session(int version, upmi_deadline deadline);
  const wire::Fields& read_reply(std::string_view command, upmi_deadline deadline);

  const upmi_host& host_;
  Claim claim_;
  Channel channel_;
  wire::Fields reply_;
  std::string frame_;
  int rank_ = -1;
  int size_ = -1;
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
