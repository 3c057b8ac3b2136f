#include "plugins/simple/pmi2_wire.hpp"

#include "plugins/common/table.hpp"

namespace upmi::plugins::simple {

Pmi2Wire::Pmi2Wire(const upmi_host& host, upmi_deadline deadline, upmi_job& job, Role role)
    : link_(host, 2, role, deadline) {
  Request hello("fullinit");
  if (const auto id = environment_variable("PMI_JOBID")) hello.with("pmijobid", *id);
  hello.with("pmirank", link_.rank()).with("threaded", "FALSE");
  const wire::Fields& reply = accepted(ask(hello, deadline), "fullinit");
  appnum_ = reply.number("appnum").value_or(0);
  spawned_ = reply.find("spawner-jobid").has_value();

  if (link_.offer()) {
    job_id_ = link_.offer()->kvsname;
    job.flags = UPMI_JOB_HIDES_PUTS | UPMI_JOB_PRINTS_ABORT;
  } else {
    const wire::Fields& id = accepted(ask(Request("job-getid"), deadline), "job-getid");
    job_id_ = text_in(id, "jobid");
    job.unsafe = " \\;";
  }
  job.rank = link_.rank();
  job.rank_count = link_.size();
  job.name = job_id_.c_str();
  job.key_max = key_size - 1;
  job.value_max = value_size - 1;
}

void Pmi2Wire::exchange(std::span<const upmi_entry> entries, upmi_deadline deadline) {
  if (link_.is_fast()) {
    link_.fast_exchange(entries, deadline);
    return;
  }
  for (const upmi_entry& entry : entries) {
    Request put("kvs-put");
    put.with("key", view(entry.key)).with("value", view(entry.value));
    accepted(ask(put, deadline), "a put");
  }
  accepted(ask(Request("kvs-fence"), deadline), "the fence");
}

std::optional<std::string_view> Pmi2Wire::get(int owner, std::string_view key,
                                              upmi_deadline deadline) {
  if (link_.holds_store()) return link_.find(key);
  if (key == "PMI_process_mapping") {
    return look_up(Request("info-getjobattr").with("key", key), deadline);
  }
  return look_up(Request("kvs-get").with("jobid", job_id_).with("srcid", owner).with("key", key),
                 deadline);
}

void Pmi2Wire::abort(int code, const char* message) {
  if (link_.offer()) {
    link_.abort_with_code(code, message);
  } else {
    // The message has been printed, and Slurm would misread a ";" in it.
    link_.send_abort(Request("abort").with("isworld", "TRUE").with("msg", "abort").bytes());
  }
}

const wire::Fields& Pmi2Wire::ask(const Request& request, upmi_deadline deadline) {
  return link_.request_frame(request.command, request.bytes(), deadline);
}

// Hydra 5 reports a miss through `rc`, the others through `found`.
std::optional<std::string_view> Pmi2Wire::look_up(const Request& request, upmi_deadline deadline) {
  const wire::Fields& reply = ask(request, deadline);
  if (!succeeded(reply) || reply.find("found") == "FALSE") return std::nullopt;
  return reply.find("value");
}

}  // namespace upmi::plugins::simple
