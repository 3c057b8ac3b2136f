// How long the supervisor waits for what it cannot hurry. upmi-start(1) states these.
#pragma once

#include <chrono>

namespace upmi::supervisor::limits {

constexpr std::chrono::minutes core_dump{5};
// For a filter such as tee, once the job has failed: without any output, and in all.
constexpr std::chrono::seconds quiet_filter{1};
constexpr std::chrono::seconds filter{30};
// For processes to die of SIGKILL.
constexpr std::chrono::seconds kill{5};

}  // namespace upmi::supervisor::limits
