#include "plugins/simple/link.hpp"

#include "libupmi/base/launch.hpp"
#include "libupmi/base/waiting.hpp"
#include "libupmi/wire/fast.hpp"
#include "libupmi/wire/pmi1.hpp"
#include "libupmi/wire/pmi2.hpp"
#include "libupmi/wire/segment.hpp"
#include "plugins/common/table.hpp"

namespace upmi::plugins::simple {
namespace {

using Condition = Claim::Condition;
using wire::pmi1::line;

Failure unexpected(std::string_view reply, std::string_view expected) {
  return Failure(UPMI_ELAUNCHER, "the launcher sent ", quote(reply), " in place of ", expected);
}

}  // namespace

void Link::probe(const upmi_host& /*host*/) {
  if (inherited_socket()) {
    const auto rank = environment_number("PMI_RANK");
    if (rank >= 0 && environment_number("PMI_SIZE") > rank) return;
    throw Failure(UPMI_ENOMETHOD, "PMI_FD is set, but PMI_RANK and PMI_SIZE do not name a rank");
  }
  require_pmi_server();
  if (!environment_number("PMI_ID")) {
    throw Failure(UPMI_ENOMETHOD, "PMI_PORT is set, but PMI_ID is not a number");
  }
}

Link::Link(const upmi_host& host, int version, upmi_deadline deadline)
    : host_(host), claim_(deadline), channel_(claim_.socket()) {
  if (claim_.condition() == Condition::unfinalized) end_unfinalized_session(version, deadline);
  if (claim_.is_inherited()) {
    learn_place_from_environment();
  } else {
    learn_place_from_port(deadline);
  }
  greet(version, deadline);
}

void Link::end_unfinalized_session(int version, upmi_deadline deadline) {
  if (version == 1) {
    request(line("finalize"), "finalize_ack", deadline);
  } else {
    request_frame("finalize", wire::pmi2::Frame("finalize").bytes(), deadline);
  }
}

void Link::learn_place_from_environment() {
  rank_ = environment_number("PMI_RANK").value_or(-1);
  size_ = environment_number("PMI_SIZE").value_or(-1);
}

void Link::learn_place_from_port(upmi_deadline deadline) {
  const int id = environment_number("PMI_ID").value_or(-1);
  accepted(request(line("initack", "pmiid", id), "initack", deadline), "initack");
  size_ = number_in(read_reply("set", deadline), "size");
  rank_ = number_in(read_reply("set", deadline), "rank");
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

void Link::greet(int version, upmi_deadline deadline) {
  claim_.set_condition(Condition::broken);
  const std::string_view init =
      version == 1 ? wire::pmi1::init_request : "cmd=init pmi_version=2 pmi_subversion=0\n";
  try {
    send(init, deadline);
    const bool is_slurm = environment_variable("PMI_JOBID") && in_slurm_step();
    const bool asked_more = version == 1 && is_slurm && ask_more_if_unanswered(deadline);
    read_reply("response_to_init", deadline);
    claim_.set_condition(Condition::spent);
    accepted(reply_, "init");
    if (asked_more) {
      read_reply("maxes", deadline);
      return;
    }
  } catch (const Failure& failure) {
    if (failure.status != UPMI_ELAUNCHER) throw;
    throw Failure(failure.status, failure.what(),
                  " (Hydra and Slurm serve one init for each rank; has an earlier program or an "
                  "MPI library used it?)");
  }
  if (reply_.number("upmi") < 1) return;
  offer_ = {std::string(text_in(reply_, "upmi_kvsname")), number_in(reply_, "upmi_appnum"),
            number_in(reply_, "upmi_universe")};
  fast_ = reply_.number("upmi_fast") == wire::fast::version &&
          environment_variable("UPMI_FAST_PATH") != "0";
  claim_.set_condition(Condition::unfinalized);
}

void Link::note_finalized() {
  if (offer_) claim_.set_condition(Condition::fresh);
  segments_.clear();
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
  channel_.send(request, UPMI_NO_DEADLINE);
  trace_request(request);
}

const wire::Fields& Link::request(std::string_view line, std::string_view reply_command,
                                  upmi_deadline deadline) {
  const Uncancellable uncancellable;
  const Condition before = claim_.condition();
  claim_.set_condition(Condition::broken);
  send(line, deadline);
  read_reply(reply_command, deadline);
  claim_.set_condition(before);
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
  const Condition before = claim_.condition();
  claim_.set_condition(Condition::broken);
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
  claim_.set_condition(before);
  return reply_;
}

void Link::abort_with_code(int code, std::string_view message) {
  // Hydra crashes without a code, and turns 256 into success.
  send_abort(offer_ ? line("abort", "exitcode", code, "message", message)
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
