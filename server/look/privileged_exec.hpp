// Gives a traced process the privileges of a set-user-ID program.
//
// The kernel withholds them from a process that has an unprivileged tracer, and tells the tracer of
// the exec only afterwards. So the process is made to repeat the exec, untraced, before it has run
// any of the program.
#pragma once

namespace upmi::look {

// Only the tracer thread may call these, while the process is stopped at the end of its exec.

bool may_have_lost_privileges(int pid);
// The process repeats its exec once it goes on. Returns false, with no effect, if it cannot.
bool prepare_to_exec_again(int pid);

}  // namespace upmi::look
