// Notices about a command line that is valid, but may not do what the user has in mind.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/request.hpp"
#include "server/job/placement.hpp"
#include "server/job/spec.hpp"

namespace upmi::cli {

bool is_named_like_mpirun(std::string_view path);

// As in "upmi start -n 2 mpirun -np 2 ./app". The programs of `spec` have their counts.
void mention_inner_launcher(const JobSpec& spec);

// In "-H node0 node1 ./app", the program is node1. That is no error, because a program may exist
// on the other hosts alone.
void mention_host_as_program(const Request& request);

// As in "-H hosts", where the current folder has a file of that name.
void mention_file_as_host(const Request& request);

// For a dry run: which hosts are spares, or that none is.
void mention_spares(const Placement& placement, const std::vector<std::string>& names);

}  // namespace upmi::cli
