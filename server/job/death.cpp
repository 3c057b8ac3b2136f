#include "server/job/death.hpp"

#include <algorithm>

#include "libupmi/base/text.hpp"
#include "server/job/json.hpp"

namespace upmi {

std::vector<std::string> describe(const Death& death) {
  constexpr std::size_t most_callers = 8;
  const std::vector<StackFrame>& frames = death.place.frames;
  std::vector<std::string> lines{death.text};
  const auto add = [&](const std::string& function) {
    lines.push_back(concat(lines.size() == 1 ? "it crashed in " : "  called from ", function));
  };
  if (!death.place.call.empty()) add(describe_frame({.function = death.place.call}));

  // The first frame of the program's own is shown, however deep in a library the crash was.
  const std::size_t first_own =
      std::ranges::find_if(frames, &StackFrame::in_program) - frames.begin();
  bool is_in_gap = false;
  for (std::size_t index = 0; index < frames.size(); ++index) {
    const bool is_shown = index < most_callers || index == first_own;
    if (is_shown) add(describe_frame(frames[index]));
    if (!is_shown && !is_in_gap) lines.emplace_back("  ...");
    is_in_gap = !is_shown;
  }
  return lines;
}

std::string json_members(const Death& death) {
  return concat(R"("pid": )", json::number_or_null(death.pid != 0, death.pid),
                R"(, "out_of_memory": )", json::boolean(death.out_of_memory), R"(, "core_file": )",
                json::text_or_null(death.core_file), R"(, "call": )",
                json::text_or_null(death.place.call), R"(, "frames": )",
                json::list(death.place.frames, json_of_frame));
}

}  // namespace upmi
