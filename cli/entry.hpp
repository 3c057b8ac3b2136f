// What the two executables, upmi and upmi-broker, do around their commands, and how upmi becomes
// upmi-broker. Only upmi-broker loads ZeroMQ. It gets the same command line, so that ps shows what
// was typed.
#pragma once

#include <string>
#include <string_view>

#include "cli/options.hpp"
#include "server/job/cluster.hpp"

namespace upmi::cli {

using Main = int (*)(std::string_view program, Arguments arguments);

// Runs `body` and returns the exit status. This is the one place that prints help and errors.
int run_main(int argc, char** argv, Main body) noexcept;

// Prints a line of upmi's own on standard error.
void complain(std::string_view text);

std::string version_text();

// Runs "upmi-broker broker ARGUMENTS" in this process.
[[noreturn]] void become_broker(Arguments arguments);

struct Handover {
  Cluster cluster;
  JobSpec spec;
  TreeOptions tree;
};

// Runs "upmi-broker start FD ARGUMENTS". FD holds the parsed job, because a file that the
// arguments name may have been a pipe, which cannot be read again.
[[noreturn]] void become_root_broker(const Handover& handover, Arguments arguments);

// In upmi-broker: reads and closes FD.
Handover receive_handover(std::string_view fd);

}  // namespace upmi::cli
