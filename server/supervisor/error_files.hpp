// torchrun's error files, which tell who raised an exception first.
//
// A script that uses PyTorch's @record writes its exception to the file that
// TORCHELASTIC_ERROR_FILE names, once the exception has left the decorated function. The time
// inside the file is in whole seconds, so the file's own time is the better one.
#pragma once

#include <string>

#include "server/engine/engine.hpp"

namespace upmi::supervisor {

std::string error_file_of(int rank, const std::string& folder);

// For the order Inspect: tells the engine of each rank that has such a file in `folder`.
void find_error_files(engine::Engine& engine, const std::string& folder);

}  // namespace upmi::supervisor
