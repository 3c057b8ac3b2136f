#include "plugins/simple/pmi1_wire.hpp"

#include <algorithm>

#include "libupmi/wire/pmi1.hpp"
#include "plugins/common/table.hpp"

namespace upmi::plugins::simple {
namespace {

using wire::pmi1::line;

// Slurm reads a request with one read of this size, whatever limits it advertises.
constexpr int max_request_size = 1024;

constexpr int usual_key_max = 63;
constexpr int usual_value_max = 1023;

}  // namespace

Pmi1Wire::Pmi1Wire(const upmi_host& host, upmi_deadline deadline, upmi_job& job, Role role)
    : link_(host, 1, role, deadline) {
  if (link_.offer()) {
    kvsname_ = link_.offer()->kvsname;
    job.key_max = usual_key_max;
    job.value_max = usual_value_max;
    job.flags = UPMI_JOB_HIDES_PUTS | UPMI_JOB_PRINTS_ABORT;
  } else {
    ask_limits(deadline, job);
    job.unsafe = " \\";
  }
  job.rank = link_.rank();
  job.rank_count = link_.size();
  job.name = kvsname_.c_str();
}

void Pmi1Wire::ask_limits(upmi_deadline deadline, upmi_job& job) {
  // The advertised limits count a terminating NUL.
  const auto& maxes = accepted(link_.request(line("get_maxes"), "maxes", deadline), "get_maxes");
  const int key_max = std::clamp(number_in(maxes, "keylen_max"), 1, usual_key_max + 1) - 1;
  const int value_max = std::max(number_in(maxes, "vallen_max"), 1) - 1;
  const auto& name = link_.request(line("get_my_kvsname"), "my_kvsname", deadline);
  kvsname_ = text_in(accepted(name, "get_my_kvsname"), "kvsname");

  const auto overhead = line("put", "kvsname", kvsname_, "key", "", "value", "").size();
  const int room = max_request_size - 1 - static_cast<int>(overhead) - key_max;
  job.key_max = static_cast<std::size_t>(key_max);
  job.value_max = static_cast<std::size_t>(std::clamp(room, 0, value_max));
}

void Pmi1Wire::put(std::string_view key, std::string_view value, upmi_deadline deadline) {
  const std::string request = line("put", "kvsname", kvsname_, "key", key, "value", value);
  accepted(link_.request(request, "put_result", deadline), "a put");
}

void Pmi1Wire::exchange(std::span<const upmi_entry> entries, upmi_deadline deadline) {
  if (link_.is_fast()) return link_.fast_exchange(entries, deadline);
  // In lock-step: Slurm cannot take requests any other way.
  for (const upmi_entry& entry : entries) put(view(entry.key), view(entry.value), deadline);
  accepted(link_.request("cmd=barrier_in\n", "barrier_out", deadline), "the barrier");
}

std::optional<std::string_view> Pmi1Wire::get(int /*owner*/, std::string_view key,
                                              upmi_deadline deadline) {
  if (link_.holds_store()) return link_.find(key);
  const wire::Fields& reply =
      link_.request(line("get", "kvsname", kvsname_, "key", key), "get_result", deadline);
  if (!succeeded(reply)) return std::nullopt;
  const std::string_view value = text_in(reply, "value");
  return link_.offer() ? value : wire::pmi1::without_found_suffix(value);
}

constinit const upmi_plugin pmi1_wire_table = table_for<Pmi1Wire>();

}  // namespace upmi::plugins::simple
