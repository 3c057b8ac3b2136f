// Lays out the help of a command, or of some of its options, in 80 columns.
#pragma once

#include <string>
#include <string_view>

#include "cli/options.hpp"

namespace upmi::cli {

// What --help prints.
std::string help_of(const Command& command);

// The examples under their title. Each line of `examples` is already indented.
std::string examples_section(std::string_view examples);

// The sections of `options` that belong to `topic`, or all sections if `topic` is empty.
std::string option_sections(const OptionTable& options, std::string_view topic);

// One entry of a list of commands or topics.
std::string list_entry(std::string_view name, std::string_view summary);

// The row for -h and --help, which the parser knows without a table.
const Option& help_option();

}  // namespace upmi::cli
