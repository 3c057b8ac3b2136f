// How long the supervisor waits for what it cannot hurry. upmi-start(1) states these.
#pragma once

#include <chrono>

namespace upmi::supervisor::limits {

constexpr std::chrono::minutes core_dump{5};
// For a filter to pass on the last words of a rank that failed or was killed.
constexpr std::chrono::seconds filter{1};
// For a pipe that is still open after its rank: without any output, and in all.
constexpr std::chrono::seconds quiet_pipe{1};
constexpr std::chrono::seconds open_pipe{3};
// For processes to die of SIGKILL.
constexpr std::chrono::seconds kill{5};

}  // namespace upmi::supervisor::limits
