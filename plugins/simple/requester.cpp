#include "plugins/simple/requester.hpp"

#include <chrono>
#include <thread>
#include <utility>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/waiting.hpp"
#include "libupmi/wire/pmi1.hpp"

namespace upmi::plugins::simple {
namespace {

Failure unexpected(std::string_view reply, std::string_view expected) {
  return Failure(UPMI_ELAUNCHER, "the launcher sent ", quote(reply), " in place of ", expected);
}

}  // namespace

const wire::Fields& Requester::ask(std::string_view line, std::string_view reply_command,
                                   upmi_deadline deadline) {
  connection_.require_usable();
  const auto before = std::exchange(connection_.state, Connection::State::broken);
  send(line, deadline);
  read_reply(reply_command, deadline);
  connection_.state = before;
  return reply_;
}

const wire::Fields& Requester::ask(const wire::pmi2::Frame& request, upmi_deadline deadline) {
  connection_.require_usable();
  const auto before = std::exchange(connection_.state, Connection::State::broken);
  send(request.bytes(), deadline);
  const std::string_view header = channel_.read(wire::pmi2::header_size, deadline);
  const auto size = wire::pmi2::parse_header(header);
  if (!size) throw unexpected(header, "a frame's length");
  frame_ = channel_.read(*size, deadline);
  trace_line("< ", frame_);
  const std::string expected = concat(request.command(), "-response");
  if (!wire::pmi2::parse_body(frame_, reply_) || reply_.command() != expected) {
    throw unexpected(frame_, expected);
  }
  connection_.state = before;
  return reply_;
}

void Requester::send(std::string_view request, upmi_deadline deadline) {
  trace_line("> ", request);
  channel_.send(request, deadline);
}

const wire::Fields& Requester::read_reply(std::string_view command, upmi_deadline deadline) {
  const std::string_view text = channel_.read_line(deadline);
  trace_line("< ", text);
  if (!wire::pmi1::parse_line(text, reply_) || reply_.command() != command) {
    throw unexpected(text, command);
  }
  return reply_;
}

void Requester::send_abort(std::string_view request) {
  const Server server = connection_.server;
  const bool is_hydra = server != Server::upmi && is_under_hydra();
  // Hydra's proxy exits on an abort. If mpiexec still owes any rank a reply, mpiexec then dies of
  // SIGPIPE, without printing what the ranks wrote last. Nothing tells when mpiexec has caught up,
  // and asking would be one more such request.
  if (is_hydra) std::this_thread::sleep_for(std::chrono::milliseconds{200});
  // Slurm takes each read as one request, and would miss an abort behind another thread's barrier.
  constexpr int most_naps = 3000;
  for (int naps = 0; server == Server::slurm && naps < most_naps && !channel_.is_drained();
       ++naps) {
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
  }
  channel_.send(request, UPMI_NO_DEADLINE);
  trace_line("> ", request);  // After the send, because the trace may block.
  // If this process exited now, Hydra might report the exit instead of the abort, and a relay's
  // thread would end before it had passed the abort on.
  if (is_hydra || server == Server::relay) {
    channel_.await_hang_up(deadline_after(std::chrono::seconds(3)));
  }
}

void Requester::trace_line(const char* direction, std::string_view text) const {
  if (host_.trace == nullptr) return;
  host_.trace(host_.trace_context, concat(direction, printable(take_until(text, '\n'))).c_str());
}

std::string bare_abort_request(int version) {
  if (version == 1) return wire::pmi1::line("abort", "exitcode", 1);
  return wire::pmi2::Frame("abort").add("isworld", "TRUE").add("msg", "abort").bytes();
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
