// How upmi becomes upmi-broker, the only executable that loads ZeroMQ. It gets the same command
// line, so that ps shows what was typed.
#pragma once

#include <string_view>

#include "cli/request.hpp"

namespace upmi::cli {

// Runs "upmi-broker broker ARGUMENTS" in this process.
[[noreturn]] void become_broker(Arguments arguments);

struct Handover {
  Cluster cluster;
  JobSpec spec;
  TreeOptions tree;
};

// Runs "upmi-broker start FD ARGUMENTS". FD holds what they came to, because a file that they name
// may have been a pipe, which cannot be read again.
[[noreturn]] void become_root_broker(const Handover& handover, Arguments arguments);

// The other end of that: reads and closes FD.
Handover receive_handover(std::string_view fd);

}  // namespace upmi::cli
