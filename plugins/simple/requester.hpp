// Requests and replies in either version of PMI.
#pragma once

#include <upmi/plugin.h>

#include <string>
#include <string_view>

#include "libupmi/wire/fields.hpp"
#include "libupmi/wire/pmi2.hpp"
#include "plugins/simple/channel.hpp"
#include "plugins/simple/connection.hpp"

namespace upmi::plugins::simple {

// Sends one client's requests, reads the replies, and traces both. Borrows the connection, and owns
// the last reply, whose fields hold until the next is read. The caller must hold the connection's
// turn, except for `send_abort`.
class Requester {
 public:
  Requester(const upmi_host& host, Connection& connection)
      : host_(host), connection_(connection), channel_(connection.socket, connection.identity) {}

  // One request and its reply, in PMI-1 or PMI-2. If the reply does not come, the connection stays
  // broken. A refusal is a reply like any other: see `accepted`.
  const wire::Fields& ask(std::string_view line, std::string_view reply_command,
                          upmi_deadline deadline);
  const wire::Fields& ask(const wire::pmi2::Frame& request, upmi_deadline deadline);

  // The two halves of a PMI-1 request, for a handshake in which they do not alternate.
  void send(std::string_view request, upmi_deadline deadline);
  const wire::Fields& read_reply(std::string_view command, upmi_deadline deadline);

  // An abort has no reply, and may be sent from any thread, also while another waits for a reply.
  void send_abort(std::string_view request);

  Channel& channel() { return channel_; }

 private:
  void trace_line(const char* direction, std::string_view text) const;

  const upmi_host& host_;
  Connection& connection_;
  Channel channel_;
  std::string frame_;  // The text of a PMI-2 reply.
  wire::Fields reply_;
};

// An abort with no message, since Slurm would misread a ";" in one.
std::string bare_abort_request(int version);

bool succeeded(const wire::Fields& reply);

// Passes a reply through, or throws with the launcher's reason for refusing `what`.
const wire::Fields& accepted(const wire::Fields& reply, std::string_view what);

// These throw if the field is missing.
int number_in(const wire::Fields& reply, std::string_view name);
std::string_view text_in(const wire::Fields& reply, std::string_view name);

}  // namespace upmi::plugins::simple
