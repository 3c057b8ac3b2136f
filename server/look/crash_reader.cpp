#include "server/look/crash_reader.hpp"

#include <algorithm>
#include <stdexcept>

#include "server/look/crash_place.hpp"

namespace upmi::look {
namespace {

constexpr std::size_t most_crash_frames = 64;

// Leaves `place` as it was if it throws.
void find_lines(Unwinder& unwinder, std::map<StackFrame, std::vector<StackFrame>>& known,
                CrashPlace& place, Instant deadline) {
  // Ranks that crash together mostly have the same frames, as has a recursion.
  std::vector<StackFrame> unknown;
  std::vector<Place> lookups;
  for (const StackFrame& frame : place.frames) {
    if (known.contains(frame) || std::ranges::count(unknown, frame) > 0) continue;
    unknown.push_back(frame);
    lookups.push_back({.frames = {frame}});
  }
  if (!lookups.empty()) unwinder.find_lines(lookups, deadline);
  for (std::size_t i = 0; i < unknown.size(); ++i) known[unknown[i]] = std::move(lookups[i].frames);

  std::vector<StackFrame> frames;
  for (const StackFrame& frame : place.frames) {
    const std::vector<StackFrame>& found = known.at(frame);
    frames.insert(frames.end(), found.begin(), found.end());
  }
  place.frames = std::move(frames);
}

}  // namespace

CrashReading CrashReader::read_core(int pid, const std::vector<std::string>& candidates,
                                    Instant deadline) {
  if (candidates.empty()) return {};
  // The likeliest file stands unless upmi-stacks knows better.
  CrashReading reading{.core_file = candidates.front()};
  read({.pid = pid, .core_files = candidates}, deadline, reading);
  if (reading.place.frames.empty() && reading.why_unknown.empty() && !reading.core_file.empty())
    reading.why_unknown = "the core file is incomplete, or the program's file has changed";
  return reading;
}

CrashReading CrashReader::read_thread(int tid, const Capture& registers, Instant deadline) {
  CrashReading reading;
  read({.pid = tid, .thread = registers}, deadline, reading);
  if (reading.place.frames.empty() && reading.why_unknown.empty())
    reading.why_unknown = "its stack cannot be read";
  return reading;
}

void CrashReader::read(const ReadCrash& request, Instant deadline, CrashReading& reading) {
  CrashPlace& place = reading.place;
  try {
    // Behind a reading that was stuck, there may be many that nobody waits for any more.
    if (now() >= deadline) throw std::runtime_error("reading the program's files took too long");
    Unwinder& unwinder = unwinder_ ? *unwinder_ : unwinder_.emplace(unwinder_pid_);
    const CrashStack stack = unwinder.read_crash(request, deadline);
    reading.core_file = stack.core_file;
    reading.other_pid = stack.other_pid;
    place.frames = frames_at_crash(stack);
    // This spares reading the debugging information of the system's libraries.
    narrow_to_users_code(place);
    find_lines(unwinder, known_lines_, place, deadline);
    narrow_to_users_code(place);
    // The stack is at the end of a core file. Without it, the place is only the innermost frame.
    if (stack.is_core_cut_short && !has_users_line(place)) place = {};
  } catch (const std::runtime_error& error) {
    reading.why_unknown = error.what();
  }
  if (place.frames.size() > most_crash_frames) place.frames.resize(most_crash_frames);
}

}  // namespace upmi::look
