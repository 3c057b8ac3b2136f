// The way out, which must work whatever state the process and its launcher are in.
#pragma once

#include "libupmi/client/backend.hpp"

namespace upmi::client {

// Without a backend only this process ends. A negative rank is unknown.
[[noreturn]] void abort_job(Backend* backend, int rank, int code, const char* message) noexcept;

// For a process without a client. If it cannot join its job soon, only this process ends.
[[noreturn]] void join_and_abort(const upmi_plugin& simple, int code, const char* message) noexcept;

// Never returns once another thread has begun an abort. That takes a while, and a finalize or an
// exit that overtook it would leave the job running, or make it a success.
void give_way_to_abort() noexcept;

}  // namespace upmi::client
