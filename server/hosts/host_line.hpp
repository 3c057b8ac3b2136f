// One line of a host file, in the form of any launcher or scheduler.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace upmi {

// The slots of a host that is given 0, and so gets no rank. A count of 0 means that none is given.
constexpr int no_room = -1;

// How many ranks a host with these slots takes in one round.
constexpr int ranks_for(int slots) { return slots == no_room ? 0 : slots == 0 ? 1 : slots; }

struct HostLine {
  std::string_view entries;  // "a", "a:4" or "a:4,node[1-2]".
  int slots = 0;             // For entries that give none themselves.
  std::string_view user;
  int port = 0;
  std::vector<std::string_view> ignored;  // What it asks for that upmi cannot do.
};

// `text` is trimmed, and has no comment. Both throw UsageError.
HostLine parse_host_line(std::string_view text);
int parse_slots(std::string_view text);

}  // namespace upmi
