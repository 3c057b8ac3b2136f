// Python's frames, from py-spy.
#pragma once

#include "server/look/messages.hpp"

namespace upmi::look::stacks {

AskPython::Answer ask_py_spy(const AskPython& question);

}  // namespace upmi::look::stacks
