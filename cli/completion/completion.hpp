// Completion for bash, zsh and fish. Each shell has a short script, which runs
// `upmi --complete WORD...` at every Tab. So the candidates come from the option tables of the very
// upmi that the line names.
#pragma once

#include <string>

#include "cli/options.hpp"

namespace upmi::cli {

// `words` follow the name of `command`. The last is the word at the cursor, and may be empty.
//
// The first line of the answer is "KIND<tab>PREFIX". PREFIX is the start of the last word that
// stays as it is, such as "--report=". KIND says what may follow the prefix: files, directories,
// commands or hosts, which the shell finds by itself, or words. Each word then has a line,
// "WORD<tab>DESCRIPTION".
std::string completions(const Command& command, Arguments words);

// `upmi completion SHELL`, which prints the shell's script.
Command describe_completion();
int run_completion(Arguments arguments);

}  // namespace upmi::cli
