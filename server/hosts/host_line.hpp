// One line of a host file, in the form of any launcher or scheduler.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace upmi {

struct HostLine {
  std::string_view entries;  // "a", "a:4" or "a:4,node[1-2]".
  int slots = 0;             // For entries that give none themselves.
  std::string_view user;
  std::vector<std::string_view> ignored;  // What it asks for that upmi cannot do.
};

// `text` is trimmed, and has no comment. Both throw UsageError.
HostLine parse_host_line(std::string_view text);
int parse_slots(std::string_view text);

}  // namespace upmi
