// The command that logs in to a host, from upmi's options and from those of other launchers.
#pragma once

#include "cli/request.hpp"

namespace upmi::cli {

// `schedulers_login` replaces ssh if it is installed, and the user has not chosen a command or
// options. Throws UsageError.
void choose_ssh_command(Cluster& cluster, const Request& request,
                        const std::vector<std::string>& schedulers_login);

bool is_installed(const std::vector<std::string>& command);

}  // namespace upmi::cli
