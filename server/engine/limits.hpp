// What the server accepts. Past a limit it ends the job, and says which one.
#pragma once

#include <chrono>
#include <cstddef>
#include <string_view>

#include "server/job/spec.hpp"

namespace upmi::engine::limits {

// As advertised, with room for a terminating NUL. MPI libraries size their buffers by these.
constexpr int advertised_name = 256;
constexpr int advertised_key = 64;
constexpr int advertised_value = 1024;

// As enforced. Some clients overrun what was advertised.
constexpr std::size_t key = 1024;
constexpr std::size_t value = 4096;
constexpr std::size_t line = 8192;
constexpr std::size_t spawn_request = std::size_t{1} << 20;

constexpr bool fit(std::string_view a_key, std::string_view a_value) {
  return a_key.size() <= key && a_value.size() <= value;
}

constexpr std::size_t store = std::size_t{1} << 30;
constexpr std::size_t node_attributes = 16384;
constexpr std::size_t generations = 1024;  // That the ranks of a host are spread over.
constexpr std::size_t connections = 256;   // Open at once, for each rank.
constexpr std::size_t published_names = 16384;
constexpr std::size_t published_bytes = std::size_t{256} << 20;
// For each rank: name requests and attribute waits over PMI, and waits of any kind over PMIx.
constexpr std::size_t open_requests = 64;
constexpr std::size_t open_waits = 16384;
constexpr int spawned_ranks = 16384;  // In one request.
// A parent may still read the data of children that have exited.
constexpr std::size_t finished_namespaces = 16;
constexpr int announced_failures = 8;  // Of each kind that does not end the job.

// How long a rank that has left PMI may take to exit, since its status is the better cause.
constexpr std::chrono::milliseconds exit_grace{250};
// How long a failure after finalize waits to be announced. If the other ranks exit meanwhile, as
// they mostly do, the verdict says it all.
constexpr std::chrono::milliseconds announcement_delay{250};
// Copies of a signal that does not end the job are taken as one if they come this close together.
constexpr std::chrono::seconds signal_echo{1};
// No person presses Ctrl-C again this soon. Such a copy is from a wrapper that passes signals on.
constexpr std::chrono::milliseconds keyboard_echo{100};
// How far apart in time a scheduler's signal may reach the processes of one job.
constexpr std::chrono::milliseconds signal_skew{500};
constexpr Duration signal_skew_for(const Rules& rules) {
  return rules.in_scheduler_job ? signal_skew : Duration{};
}
// How long a silent host may hold up the kill on the others.
constexpr std::chrono::milliseconds freeze_wait{250};
// After a time limit, a host that is still sampling stacks holds up that kill this much longer.
constexpr std::chrono::seconds sampling_wait{1};
// How long a stack query waits: for a host to confirm it, for the samples, and for their lines.
constexpr std::chrono::seconds query_receipt{1};
constexpr std::chrono::seconds sampling{6};
constexpr std::chrono::seconds finding_lines{10};
// A host waits this much longer for a stack report than whoever has to send that report.
constexpr std::chrono::milliseconds level_margin{500};
// How often the survivors' stacks are sampled during --grace.
constexpr std::chrono::seconds finalizer_query_pause{5};
// How long after a scheduler's warning ranks may go on saving, although another rank has failed.
// There is a limit because the failure may have nothing to do with the warning.
constexpr std::chrono::minutes saving_after_warning{10};
// How long brokers may outlive broker 0, which exits last unless one is stopped or cut off.
constexpr std::chrono::seconds inner_job_wait{1};

}  // namespace upmi::engine::limits
