// What a limit on calls has to know besides the ranks' stacks.
#pragma once

#include <optional>
#include <string>

namespace upmi::look {

// Says that the kernel has refused to let a process be traced, with that errno value, and what
// would help.
std::string explain_refused_tracing(int error);

// Why this process can trace no rank at all, if the kernel tells that beforehand.
std::optional<std::string> why_tracing_is_forbidden();

// Whether any process that the rank has started runs or has an event loop, and so may be the rank's
// peer. The workers of a DataLoader do neither, once they have filled its queue.
bool has_active_child(int pid);

}  // namespace upmi::look
