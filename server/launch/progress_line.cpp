#include "server/launch/progress_line.hpp"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "libupmi/base/processes.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/process/proc.hpp"

namespace upmi::launch {
namespace {

constexpr std::chrono::seconds first_draw_after{2};
constexpr std::chrono::milliseconds draw_interval{250};
// Room for the "^C" that the terminal may echo after the line.
constexpr std::size_t echo_width = 2;

// The supervisor has left the terminal's session, where tcgetpgrp() fails. So /proc is asked about
// the front, which has not.
bool front_is_in_foreground() {
  if (!process::proc_shows_own_processes()) return false;
  const Stat front(concat(getppid()));
  const std::string foreground = front.text(StatField::foreground_group);
  if (foreground.empty()) return false;  // The front has just been killed.
  return foreground == front.text(StatField::group) || foreground == "-1";
}

// A write would wait after Ctrl-S, or if nobody reads the terminal.
bool terminal_has_room() {
  pollfd terminal{STDERR_FILENO, POLLOUT, 0};
  return poll(&terminal, 1, 0) == 1 && terminal.revents == POLLOUT;
}

// A line that reached the last column would wrap, and could not be drawn over.
std::size_t usable_columns() {
  winsize size{};
  ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
  return (size.ws_col > 0 ? size.ws_col : 80) - 1;
}

}  // namespace

ProgressLine::ProgressLine(io::Loop& loop, Describe describe)
    : describe_(std::move(describe)), next_draw_(loop, [this] { draw(); }) {
  if (isatty(STDERR_FILENO) != 0) next_draw_.start(first_draw_after);
}

void ProgressLine::draw() {
  next_draw_.start(draw_interval);
  const std::size_t width = std::max(usable_columns(), echo_width) - echo_width;
  replace_with(describe_(width).substr(0, width));
}

void ProgressLine::erase() {
  if (!shown_.empty()) replace_with("");
}

// Spaces erase the old line, since not every terminal knows escape sequences.
void ProgressLine::replace_with(const std::string& text) {
  // After Ctrl-Z and bg, the cursor is on the shell's line.
  if (!front_is_in_foreground()) return shown_.clear();
  if (text == shown_ || !terminal_has_room()) return;
  const std::size_t old_width = shown_.empty() ? 0 : shown_.size() + echo_width;
  const std::string blanks(std::min(old_width, usable_columns()), ' ');
  write_all(STDERR_FILENO, concat('\r', blanks, '\r', text));
  shown_ = text;
}

}  // namespace upmi::launch
