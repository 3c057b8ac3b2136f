// What every rank may ask of a namespace without a fence.
#pragma once

#include "server/pmix/messages.hpp"

namespace upmi::pmix::host {

// Both throw std::runtime_error.
void add_namespace(const AddNamespace& wanted);
// Also removes the files that its ranks have registered for that, and its folder.
// Call once no rank of this host will ask for that namespace's job info as its own.
void drop_topology(int nspace);
void drop_namespace(int nspace);
void drop_all_namespaces();

}  // namespace upmi::pmix::host
