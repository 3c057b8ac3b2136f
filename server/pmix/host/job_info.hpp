// What every rank may ask of a namespace without a fence.
#pragma once

#include "server/pmix/messages.hpp"

namespace upmi::pmix::host {

// These two throw std::runtime_error.
void add_namespace(const AddNamespace& wanted);
// Empties the topology's XML in the namespace's job info. Call only when all of its ranks on this
// host have initialised: each then has its own copy, from which it can load the topology later.
void blank_topology(int nspace);
// Also removes the files that its ranks have registered for that, and its folder.
void drop_namespace(int nspace);
void drop_all_namespaces();

}  // namespace upmi::pmix::host
