// Python's frames, from py-spy.
#pragma once

#include <map>

#include "libupmi/base/system.hpp"
#include "server/look/messages.hpp"

namespace upmi::look::stacks {

// `memory` has /proc/PID/mem by pid, as the supervisor has opened it.
AskPython::Answer ask_py_spy(const AskPython& question, const std::map<int, Descriptor>& memory);

}  // namespace upmi::look::stacks
