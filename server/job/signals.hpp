// What each signal means to a job, and the routes by which a signal reaches upmi.
#pragma once

#include <algorithm>
#include <csignal>
#include <cstdint>

namespace upmi {

// Ctrl-C and Ctrl-\. A second one kills the job.
constexpr bool is_keyboard_signal(int signal) { return signal == SIGINT || signal == SIGQUIT; }

// Whether the job ends when the launcher gets this signal.
constexpr bool is_terminating(int signal) {
  return signal == SIGTERM || signal == SIGHUP || is_keyboard_signal(signal);
}

constexpr bool is_job_control(int signal) { return signal == SIGTSTP || signal == SIGCONT; }

// Schedulers warn a job with these. They are passed on, and upmi gives them no meaning.
constexpr int warning_signals[] = {SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGURG};
constexpr bool is_warning(int signal) { return std::ranges::count(warning_signals, signal) > 0; }

// One signal may reach a host by several routes, and must still count once.
enum class SignalRoute : std::uint8_t {
  front,          // A process sent it to the front.
  terminal,       // The kernel sent it to the front, for a key or a hang-up.
  supervisor,     // A process sent it to the supervisor, as `pkill upmi` does.
  every_process,  // A scheduler sent it to all processes of the job, so the ranks have it already.
  judge,          // The judge passed it on, having heard of it from any host.
  last = judge,
};

}  // namespace upmi
