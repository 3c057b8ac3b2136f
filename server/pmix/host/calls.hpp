// libpmix's calls to its host, and the channel that takes them to the gate.
//
// libpmix makes all its calls on its one thread, and passes no context to most. The main thread
// reads the gate's messages.
#pragma once

#include <pmix_server.h>

#include <functional>
#include <string>

#include "libupmi/base/system.hpp"
#include "server/pmix/messages.hpp"

namespace upmi::pmix::host {

// Is set before libpmix starts, and not changed afterwards.
inline Setup setup;

// Such as "4.2.2".
std::string library_version();

pmix_status_t status_of(engine::Outcome outcome);

// May be called from any thread.
void tell_gate(const FromServer& message) noexcept;

// Returns the number of the call. `finish` runs on libpmix's thread, where all versions allow that.
std::uint64_t begin_call(std::function<void(ToServer&)> finish);
void finish_call(std::uint64_t call, ToServer outcome);

// Returns the status for libpmix's call.
pmix_status_t ask(const RankId& asker, engine::Question question, std::optional<Duration> timeout,
                  std::function<void(pmix_status_t, engine::Answer&)> finish);

pmix_proc_t proc_of(int nspace, pmix_rank_t rank);
// The namespace is -1 for a process of another job.
RankId rank_of(const pmix_proc_t& proc);

// Each fills in its part of the table for PMIx_server_init.
void serve_collectives(pmix_server_module_t& table);
void serve_names(pmix_server_module_t& table);
void serve_spawns(pmix_server_module_t& table);

void fetch(const Fetch& wanted);
void announce_death(const RankId& rank);
// libpmix gets this socket from its next accept(), in listener.cpp.
void hand_to_libpmix(Descriptor client);

}  // namespace upmi::pmix::host
