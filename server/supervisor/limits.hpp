// How long the supervisor waits for what it cannot hurry.
// upmi-verdict(7) and upmi-output(7) state these.
#pragma once

#include <chrono>

namespace upmi::supervisor::limits {

constexpr std::chrono::minutes core_dump{5};
// For a filter such as tee, once the job has failed: without any output, and in all.
constexpr std::chrono::seconds quiet_filter{1};
constexpr std::chrono::seconds filter{30};
// For ranks to die of SIGKILL, and for the processes that they have left.
constexpr std::chrono::seconds kill{5};
constexpr std::chrono::seconds stray_kill{2};
// For the search for a core file.
constexpr std::chrono::seconds postmortem{5};
// For that search and for reading the stack of the crash, together.
constexpr std::chrono::seconds crash_reading{10};
// For the reader's answer. It outlasts the reading, so that the verdict can say why that has
// failed.
constexpr std::chrono::seconds crash_answer = crash_reading + std::chrono::seconds{2};
// For a rank's file to take any output, once the user will wait no longer.
constexpr std::chrono::seconds stalled_file{2};
// A start that is only slowed by a busy host gets no notice, however short --notice-after is.
constexpr std::chrono::seconds slow_start{5};
// A wait that lasts this long is explained.
constexpr std::chrono::milliseconds noticeable{500};

}  // namespace upmi::supervisor::limits
