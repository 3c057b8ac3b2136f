#include "plugins/simple/method.hpp"

#include <algorithm>
#include <charconv>
#include <deque>
#include <vector>

#include "libupmi/base/launch.hpp"
#include "libupmi/wire/pmi1.hpp"
#include "libupmi/wire/value.hpp"
#include "plugins/builtin.hpp"
#include "plugins/common/table.hpp"
#include "plugins/simple/beside_mpi.hpp"

namespace upmi::plugins::simple {
namespace {

using wire::pmi1::line;
using wire::pmi2::Frame;

// Slurm reads a request with one read of this size, whatever limits it advertises.
constexpr int max_request_size = 1024;

// Writes the key space over the prefix of libupmi's own keys, so that the length stays the same.
// A plain raw key has no such prefix, and belongs to every client.
std::string in_key_space(int key_space, std::string_view key) {
  using wire::value::magic;
  if (!key.starts_with(magic)) return std::string(key);
  std::string renamed = concat("u....", key.substr(magic.size()));
  std::to_chars(&renamed[1], &renamed[magic.size()], key_space, 36);
  return renamed;
}

}  // namespace

void Method::probe(const upmi_host& /*host*/) {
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

Method::Method(const upmi_host& host, upmi_deadline deadline, upmi_job& job, Role role)
    : link_(host, role, deadline), key_space_(role == Role::runtime ? link_.predecessors() : 0) {
  job.rank = link_.rank();
  job.rank_count = link_.size();
  job.key_max = key_size - 1;
  job.value_max = value_size - 1;
  if (link_.version() == 2) {
    Frame hello("fullinit");
    if (const auto id = environment_variable("PMI_JOBID")) hello.add("pmijobid", *id);
    hello.add("pmirank", link_.rank()).add("threaded", "FALSE");
    const wire::Fields& reply = accepted(link_.request(hello, deadline), "fullinit");
    appnum_ = reply.number("appnum").value_or(0);
    was_spawned_ = reply.find("spawner-jobid").has_value();
  }
  if (const auto& offer = link_.offer()) {
    job_name_ = offer->kvsname;
    job.flags = UPMI_JOB_HIDES_PUTS | UPMI_JOB_PRINTS_ABORT;
  } else if (link_.version() == 2) {
    const wire::Fields& id = accepted(link_.request(Frame("job-getid"), deadline), "job-getid");
    job_name_ = text_in(id, "jobid");
    job.unsafe = " \\;";
  } else {
    ask_name_and_limits(job, deadline);
  }
  job.name = job_name_.c_str();
}

void Method::ask_name_and_limits(upmi_job& job, upmi_deadline deadline) {
  // The advertised limits count a terminating NUL.
  const auto& maxes = accepted(link_.request(line("get_maxes"), "maxes", deadline), "get_maxes");
  const int key_max = std::clamp(number_in(maxes, "keylen_max"), 1, key_size) - 1;
  const int value_max = std::max(number_in(maxes, "vallen_max"), 1) - 1;
  const auto& name = link_.request(line("get_my_kvsname"), "my_kvsname", deadline);
  job_name_ = text_in(accepted(name, "get_my_kvsname"), "kvsname");

  const auto overhead = line("put", "kvsname", job_name_, "key", "", "value", "").size();
  const int room = max_request_size - 1 - static_cast<int>(overhead) - key_max;
  job.key_max = static_cast<std::size_t>(key_max);
  job.value_max = static_cast<std::size_t>(std::clamp(room, 0, value_max));
  job.unsafe = " \\";
}

void Method::exchange(std::span<const upmi_entry> entries, upmi_deadline deadline) {
  if (key_space_ == 0) return publish(entries, deadline);
  std::deque<std::string> keys;
  std::vector<upmi_entry> renamed(entries.begin(), entries.end());
  for (upmi_entry& entry : renamed) {
    entry.key = as_text(keys.emplace_back(in_key_space(key_space_, view(entry.key))));
  }
  publish(renamed, deadline);
}

void Method::publish(std::span<const upmi_entry> entries, upmi_deadline deadline) {
  if (const auto& offer = link_.offer(); offer && offer->has_fast_path) {
    return shared_store_.exchange(link_, entries, deadline);
  }
  // Each put waits for its reply: Slurm cannot take requests any other way.
  for (const upmi_entry& entry : entries) put(view(entry.key), view(entry.value), deadline);
  if (link_.version() == 2) {
    accepted(link_.request(Frame("kvs-fence"), deadline), "the fence");
  } else {
    accepted(link_.request(line("barrier_in"), "barrier_out", deadline), "the barrier");
  }
}

void Method::put(std::string_view key, std::string_view value, upmi_deadline deadline) {
  if (link_.version() == 2) {
    const Frame request = Frame("kvs-put").add("key", key).add("value", value);
    accepted(link_.request(request, deadline), "a put");
  } else {
    const std::string request = line("put", "kvsname", job_name_, "key", key, "value", value);
    accepted(link_.request(request, "put_result", deadline), "a put");
  }
}

std::optional<std::string_view> Method::get(int owner, std::string_view key,
                                            upmi_deadline deadline) {
  return key_space_ == 0 ? fetch(owner, key, deadline)
                         : fetch(owner, in_key_space(key_space_, key), deadline);
}

std::optional<std::string_view> Method::fetch(int owner, std::string_view key,
                                              upmi_deadline deadline) {
  if (shared_store_.is_complete()) return shared_store_.find(key);
  if (link_.version() == 2) {
    Frame request = key == "PMI_process_mapping"
                        ? Frame("info-getjobattr")
                        : Frame("kvs-get").add("jobid", job_name_).add("srcid", owner);
    return look_up(request.add("key", key), deadline);
  }
  const wire::Fields& reply =
      link_.request(line("get", "kvsname", job_name_, "key", key), "get_result", deadline);
  if (!succeeded(reply)) return std::nullopt;
  const std::string_view value = text_in(reply, "value");
  return link_.offer() ? value : wire::pmi1::without_found_suffix(value);
}

// Hydra 5 reports a miss through `rc`, the others through `found`.
std::optional<std::string_view> Method::look_up(const Frame& request, upmi_deadline deadline) {
  const wire::Fields& reply = link_.request(request, deadline);
  if (!succeeded(reply) || reply.find("found") == "FALSE") return std::nullopt;
  return reply.find("value");
}

void Method::abort(int code, const char* message) {
  link_.requester().send_abort(abort_request(code, message));
}

std::string Method::abort_request(int code, std::string_view message) const {
  // upmi's server takes this line in either version, prints the message and returns the code.
  if (link_.offer()) return line("abort", "exitcode", code, "message", message);
  if (link_.version() == 2) return bare_abort_request(2);
  // Flux shows the message. Hydra and Slurm have no use for it, and do not all survive its spaces.
  const bool shows_message = first_set({"FLUX_PMI_LIBRARY_PATH", "FLUX_JOB_ID"}) != nullptr ||
                             !(is_under_hydra() || link_.server() == Server::slurm);
  // Hydra crashes without an exit code, and turns 256 into success.
  if (message.empty() || !shows_message) return line("abort", "exitcode", exit_status(code));
  constexpr std::size_t room = 900;  // Of max_request_size.
  return line("abort", "exitcode", exit_status(code), "error_msg", printable(message, room));
}

void Method::finalize(upmi_deadline deadline) {
  shared_store_ = {};
  link_.finalize(deadline);
}

}  // namespace upmi::plugins::simple

namespace upmi::plugins {

constinit const upmi_plugin simple_table = table_for<simple::Method, simple::Role::runtime>();
constinit const upmi_plugin simple_table_for_libpmi =
    table_for<simple::Method, simple::Role::libpmi>();
constinit const upmi_plugin simple_table_for_libpmi2 =
    table_for<simple::Method, simple::Role::libpmi2>();

}  // namespace upmi::plugins
