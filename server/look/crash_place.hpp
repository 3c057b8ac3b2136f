// Interprets the stack of a crash: which of its frames the user has to read.
#pragma once

#include <vector>

#include "server/job/death.hpp"
#include "server/look/messages.hpp"

namespace upmi::look {

// The stack as it was at the crash, without the signal handlers that ran because of the crash.
std::vector<StackFrame> frames_at_crash(const CrashStack& stack);

// Drops the frames inside and outside the user's code, unless there are no others. More of them can
// be told once the frames have their lines.
void narrow_to_users_code(CrashPlace& place);

// Whether the program died of its own raise() or kill(), as a wrapper does that passes on the
// signal of its child.
bool has_raised_signal(const CrashPlace& place);

bool has_users_line(const CrashPlace& place);
// Whether compiling the program with -g would give the place a line.
bool lacks_debug_information(const CrashPlace& place);

}  // namespace upmi::look
