// How long the supervisor waits for what it cannot hurry. upmi-start(1) states these.
#pragma once

#include <chrono>

namespace upmi::supervisor::limits {

constexpr std::chrono::minutes core_dump{5};
// For a filter such as tee, once its rank has ended: without any output after a failure, the same
// after a success, and in all.
constexpr std::chrono::seconds quiet_filter_after_failure{1};
constexpr std::chrono::seconds quiet_filter{5};
constexpr std::chrono::seconds filter{30};
// For anything else that holds a rank's output open: without any output, and in all.
constexpr std::chrono::seconds quiet_pipe{1};
constexpr std::chrono::seconds open_pipe{3};
// For processes to die of SIGKILL.
constexpr std::chrono::seconds kill{5};

}  // namespace upmi::supervisor::limits
