// What its host could find out about a program that died of a signal, and the words for that.
#pragma once

#include <string>
#include <vector>

#include "server/job/whereabouts.hpp"

namespace upmi {

// Where a program crashed.
struct CrashPlace {
  std::string call;  // The function of the system or of MPI that the user's code was in, if any.
  std::vector<StackFrame> frames;  // From the user's code outwards. Empty if the place is unknown.
};

struct Death {
  int pid = 0;
  bool out_of_memory = false;
  std::string core_file;  // Empty if none was found.
  std::string text;       // One printable line.
  CrashPlace place;
};

// Lines for the verdict.
std::vector<std::string> describe(const Death& death);
// The members of the report's verdict that tell of the death.
std::string json_members(const Death& death);

}  // namespace upmi
