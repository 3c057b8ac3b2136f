// upmi pmi: the client alone, as a probe of whichever launcher started it.
#pragma once

#include <span>
#include <string_view>

namespace upmi::cli {

// Takes the arguments after the word "pmi", and returns the exit status.
int run_pmi(std::span<const std::string_view> arguments);

}  // namespace upmi::cli
