// Makes pbs_tmrsh serve as a login, for PBS sites that allow no ssh between their hosts.
//
// A broker talks to the root over its login's standard streams. A task of pbs_tmrsh has none to
// offer: PBS gives it /dev/null to read, and sends what it prints to the job's output. So the task
// connects back to this command over TCP, and this command relays its own streams. Both ends
// first prove that they belong to the job. Like ssh's streams, these carry addresses and public
// keys, but neither the job nor a secret. Unlike ssh's, they are not encrypted.
#pragma once

#include "cli/options.hpp"
#include "server/hosts/allocation.hpp"  // IWYU pragma: export

namespace upmi::cli {

// `arguments` are those of a login: pbs_tmrsh, its options, the host, and a line for the shell
// there. Returns the exit status of pbs_tmrsh, which passes on that of the line.
int run_pbs_login(Arguments arguments);

}  // namespace upmi::cli
