// A random job of PMIx ranks that spawn others, and meet, look up and read across namespaces.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "t/sim/tree.hpp"

namespace upmi::sim::dynamic {

// A family is the ranks of one namespace. The engine numbers those as the spawns happen to come, so
// a scenario has numbers of its own. It counts the ranks of all families in one row.
using Who = int;

enum class Do : std::uint8_t {
  init,
  commit,
  meet,     // With `others`. If it times out, it is tried again, and at last without a timeout.
  publish,  // The name `number`, until it is first read.
  look_up,  // The name `number`, and wait for it.
  read,     // The data of the one in `others`.
  spawn,    // The family `number`.
  finalize,
  sleep,  // For `number` milliseconds.
  alarm,  // It goes on, and is killed after `number` milliseconds, perhaps in a wait.
  close,
  exit,   // With the status `number`.
  crash,  // Of the signal `number`.
};

struct Step {
  Do what = Do::exit;
  int number = 0;
  std::set<Who> others;  // With itself, in a meeting.
  WaitKind kind = WaitKind::barrier;
  std::optional<Duration> timeout;
};

struct Family {
  Who first = 0;
  int size = 0;
  Who parent = -1;
  std::optional<int> host;  // That the spawn asks for.
  bool fails = false;       // Its last rank cannot be started.
};

struct Scenario {
  Job job;
  engine::TreeShape tree;
  std::vector<Family> families;
  std::vector<int> family_of;              // By rank.
  std::vector<std::vector<Step>> scripts;  // Likewise.
  Duration link_delay{};
};

Scenario invent(Random& random);

}  // namespace upmi::sim::dynamic
