#include "server/look/crash_place.hpp"

#include <algorithm>

#include "server/look/calls.hpp"
#include "server/look/system_headers.hpp"

namespace upmi::look {
namespace {

bool sends_signal(std::string_view function) {
  return function == "raise" || function == "gsignal" || function == "kill";
}

bool has_source_line(const StackFrame& frame) { return !frame.file.empty(); }

// `frames` end in a signal handler. Which signal it was called for is not known, and the program's
// handler for SIGALRM, say, may have a bug of its own.
bool is_reaction_to_crash(const std::vector<StackFrame>& frames) {
  if (frames.empty() || is_runtime(frames.back()) || is_python(frames.back())) return true;
  const auto aborts = [](const StackFrame& frame) { return plain_name(frame) == "abort"; };
  const auto raises = [](const StackFrame& frame) { return sends_signal(plain_name(frame)); };
  if (std::ranges::any_of(frames, aborts)) return !frames.back().in_program;
  return std::ranges::any_of(frames, raises);
}

}  // namespace

std::vector<StackFrame> frames_at_crash(const CrashStack& stack) {
  std::vector<StackFrame> frames;
  for (const std::vector<StackFrame>& part : stack.parts) {
    const bool is_handler = &part != &stack.parts.back();
    if (is_handler && is_reaction_to_crash(part)) {
      frames.clear();
    } else {
      frames.insert(frames.end(), part.begin(), part.end());
    }
  }
  return frames;
}

void narrow_to_users_code(CrashPlace& place) {
  std::vector<StackFrame>& frames = place.frames;
  // In a static program, the frames that lack lines are those of the libraries.
  const bool program_has_lines = std::ranges::any_of(
      frames, [](const StackFrame& frame) { return frame.in_program && has_source_line(frame); });
  const auto is_users = [&](const StackFrame& frame) {
    if (frame.module.empty() || is_runtime(frame) || is_system_header(frame.file)) return false;
    if (!frame.in_program) return true;
    return program_has_lines ? has_source_line(frame) : frame.function != "_start";
  };
  const auto first = std::ranges::find_if(frames, is_users);
  if (first == frames.end()) return;
  if (first != frames.begin()) {
    place.call = plain_name(*(first - 1));
    if (place.call.starts_with("PMPI_")) place.call.erase(0, 1);
  }
  frames.erase(frames.begin(), first);
  while (!is_users(frames.back())) frames.pop_back();
  // The interpreter's own callers say nothing of the script.
  const auto interpreter = std::ranges::find_if(frames, is_python);
  if (interpreter != frames.end()) frames.erase(interpreter + 1, frames.end());
}

bool has_raised_signal(const CrashPlace& place) { return sends_signal(place.call); }

bool has_users_line(const CrashPlace& place) {
  return std::ranges::any_of(place.frames, [](const StackFrame& frame) {
    return has_source_line(frame) && !is_runtime(frame);
  });
}

bool lacks_debug_information(const CrashPlace& place) {
  return !has_users_line(place) && std::ranges::none_of(place.frames, is_python) &&
         std::ranges::any_of(place.frames, &StackFrame::in_program);
}

}  // namespace upmi::look
