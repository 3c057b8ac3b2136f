// What the two executables, upmi and upmi-broker, do around their commands.
#pragma once

#include <string>
#include <string_view>

#include "cli/options.hpp"

namespace upmi::cli {

using Main = int (*)(std::string_view program, Arguments arguments);

// Runs `body` and returns the exit status. This is the one place that prints help and errors.
int run_main(int argc, char** argv, Main body) noexcept;

// Prints a line of upmi's own on standard error.
void complain(std::string_view text);

std::string version_text();

}  // namespace upmi::cli
