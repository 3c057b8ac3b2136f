// Turns what libpmix reports of its clients into calls of the listener.
#pragma once

#include <pmix_server.h>

#include "server/pmix/module/table.hpp"

namespace upmi::pmix {

// The table for PMIx_server_init.
pmix_server_module_t begin_listening(const JobShape& job, const Listener& listener);

// Once the server is up.
void watch_connections();

void release_fence(Bytes data) noexcept;

}  // namespace upmi::pmix
