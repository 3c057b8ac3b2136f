// Passes MPI_Publish_name and its kin to the listener, and the answers back.
#pragma once

#include <pmix_server.h>

#include "server/pmix/module/table.hpp"

namespace upmi::pmix {

void serve_names(pmix_server_module_t& table, const Listener& listener);

void answer_name(int rank, bool succeeded, Bytes port) noexcept;

}  // namespace upmi::pmix
