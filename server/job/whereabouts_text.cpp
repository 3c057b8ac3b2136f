// Places in words and in JSON. Every name in them comes from a program, so none is trusted.
#include <algorithm>
#include <charconv>
#include <set>
#include <span>

#include "libupmi/base/text.hpp"
#include "server/job/json.hpp"
#include "server/job/whereabouts.hpp"

namespace upmi {
namespace {

constexpr std::size_t longest_name = 200;

struct ActivityWords {
  std::string_view name;  // In JSON.
  std::string_view words;
};

constexpr ActivityWords activities[] = {
    {"silent", "no answer"},
    {"stopped", "stopped"},
    {"debugged", "stopped by a debugger"},
    {"io", "in uninterruptible I/O"},
    {"running", "running"},
    {"sleeping", "sleeping"},
    {"waiting", "waiting"},
    {"not_started", "not started yet"},
    {"exited", "exited"},
};
static_assert(std::size(activities) == static_cast<std::size_t>(Activity::last) + 1);

const ActivityWords& words_for(Activity activity) {
  return activities[static_cast<std::size_t>(activity)];
}

std::string hexadecimal(std::uint64_t number) {
  char digits[16];
  return "0x" + std::string(digits, std::to_chars(digits, std::end(digits), number, 16).ptr);
}

// C++ templates can make a name that fills the screen.
std::string without_template_arguments(std::string_view name) {
  std::string shorter;
  int depth = 0;
  for (const char letter : name) {
    if (letter == '>' && depth > 0) --depth;
    if (depth == 0) shorter += letter;
    if (letter == '<' && depth++ == 0) shorter += "...";
  }
  return depth == 0 ? shorter : std::string(name);
}

std::string describe(const StackFrame& frame, bool whole_paths) {
  const auto path = [&](std::string_view whole) {
    return printable(whole_paths ? whole : whole.substr(whole.rfind('/') + 1));
  };
  std::string source = path(frame.module);
  if (!frame.file.empty()) {
    source = concat(path(frame.file), ':', frame.line);
  } else if (frame.address != 0 && (frame.function.empty() || whole_paths)) {
    append(source, '+', hexadecimal(frame.address));
  }
  if (frame.function.empty()) return source;
  const bool is_long = frame.function.size() > (whole_paths ? longest_name : longest_name / 3);
  const std::string function = printable(
      is_long ? without_template_arguments(frame.function) : frame.function, longest_name);
  return source.empty() ? function : concat(function, " (", source, ')');
}

// The innermost, the first of the program's own, and each at which another place branches off.
std::set<std::size_t> telling_frames(const Place& place, const std::vector<Place>& others) {
  const std::vector<StackFrame>& frames = place.frames;
  std::set<std::size_t> telling{0};
  telling.insert(std::ranges::find_if(frames, &StackFrame::in_program) - frames.begin());
  for (const Place& other : others) {
    if (other.activity != place.activity || other.call != place.call) continue;
    telling.insert(std::ranges::mismatch(frames, other.frames, reads_alike).in1 - frames.begin());
  }
  telling.erase(frames.size());
  return telling;
}

std::string describe(const Place& place, const std::string& position) {
  std::string line = describe_ranks(place) + ": ";
  if (place.activity == Activity::waiting && !position.empty()) return line + position;
  line += words_for(place.activity).words;
  if (position.empty()) return line;
  return concat(line, place.activity == Activity::in_io ? ", in " : " in ", position);
}

std::string json_of(const StackFrame& frame) {
  return concat(R"({"function": )", json::text_or_null(frame.function), R"(, "file": )",
                json::text_or_null(frame.file), R"(, "line": )",
                json::number_or_null(!frame.file.empty(), frame.line), R"(, "module": )",
                json::text_or_null(frame.module), R"(, "address": )",
                json::text_or_null(frame.address == 0 ? "" : hexadecimal(frame.address)), '}');
}

std::string json_of(const Place& place) {
  const auto group = [](const auto& each) {
    return concat(R"({"group": )", each.first, R"(, "ranks": ")", each.second.list(), "\"}");
  };
  return concat(R"({"count": )", place.size(), R"(, "members": )", json::list(place.ranks, group),
                R"(, "host": )", json::text_or_null(place.host), R"(, "pid": )",
                json::number_or_null(place.pid != 0, place.pid), R"(, "main_thread": )",
                json::boolean(!place.other_thread), R"(, "state": )",
                json::text(words_for(place.activity).name), R"(, "call": )",
                json::text_or_null(place.call), R"(, "frames": )",
                json::list(place.frames, [](const StackFrame& frame) { return json_of(frame); }),
                '}');
}

}  // namespace

std::string describe_frame(const StackFrame& frame) { return describe(frame, false); }
std::string json_of_frame(const StackFrame& frame) { return json_of(frame); }

std::string describe_ranks(const Place& place) {
  std::string text = describe(place.ranks);
  if (place.unlisted > 0) append(text, " and ", place.unlisted, " more");
  if (!place.host.empty()) append(text, " on ", printable(place.host));
  if (place.pid != 0) append(text, ", pid ", place.pid);
  return place.other_thread ? text + ", another thread" : text;
}

std::string describe_position(const Place& place, const std::vector<Place>& others) {
  std::string text = printable(place.call, longest_name);
  std::string_view link = text.empty() ? "" : ", called from ";
  for (const std::size_t index : telling_frames(place, others)) {
    append(text, link, describe(place.frames[index], false));
    link = link.empty() ? ", called from " : ", from ";
  }
  return text;
}

std::vector<std::string> describe(const Whereabouts& where, bool whole_stacks) {
  std::vector<std::string> lines;
  for (const Place& place : where.places) {
    if (!whole_stacks) {
      lines.push_back(describe(place, describe_position(place, where.places)));
      continue;
    }
    lines.push_back(describe(place, printable(place.call, longest_name)));
    for (const StackFrame& frame : place.frames) lines.push_back("    " + describe(frame, true));
  }
  for (const Remark& note : where.notes) lines.push_back(printable(note.text));
  return lines;
}

// The rarest places point at the culprit, and the commonest show what it holds up.
std::vector<std::string> describe_briefly(const Whereabouts& where) {
  constexpr std::size_t rarest = 8;
  constexpr std::size_t commonest = 3;
  std::vector<std::string> lines = describe(where, false);
  const auto main_threads =
      static_cast<std::size_t>(std::ranges::count(where.places, false, &Place::other_thread));
  const auto leave_out = [&](std::size_t first, std::size_t end) {
    if (end <= first + 1) return;
    lines.erase(lines.begin() + first + 1, lines.begin() + end);
    lines[first] = concat("... ", end - first,
                          " more places, which --report lists, or upmi where while the job runs");
  };
  leave_out(main_threads + commonest, where.places.size());
  if (main_threads > commonest) leave_out(rarest, main_threads - commonest);
  for (std::string& line : lines) line.insert(0, "  ");
  return lines;
}

std::string json_members(const Whereabouts& where) {
  const auto place = [](const Place& each) { return json_of(each); };
  const auto note = [](const Remark& each) { return json::text(each.text); };
  return concat("\"places\": ", json::list(where.places, place, "  "),
                ",\n  \"notes\": ", json::list(where.notes, note, "  "));
}

}  // namespace upmi
