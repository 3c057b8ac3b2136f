// What the root and a remote broker say to each other over the standard streams of ssh or srun.
//
//   remote broker              root
//   Greeting            ->             once one is elsewhere, or all have greeted:
//                       <-     Assignment
//   Introduction        ->
//                       <-     Introduction for each neighbour, some of them early
//                                      once all have offered their cards:
//                       <-     Go
//
// That is one *round*. The first begins with the login. The root begins each later one with a
// NewRound, upon which a broker leaves its tree, kills any ranks, and only then greets again. So a
// tree is linked anew without a new login, and hosts below a lost broker are not cut off.
//
// In a very large launch, the root answers some greetings with OpenLogin messages instead. That
// process then becomes a *relay*, and never a broker. It logs in to those hosts, its own among
// them, and carries the lines of each login in RelayedText. The exchange above stays the same.
//
// A remote broker may send BootFailure at any point.
// Each message is one marked line, so whatever else a login prints is told apart from it. srun
// sends every line to every broker, so messages say whom they concern.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "server/broker/position.hpp"
#include "server/job/verdict.hpp"

namespace upmi::broker {

struct Greeting {
  std::string slurm_node;
  std::string network;  // Its network_id(), which tells the root whether all are on one machine.
};

struct Assignment {
  std::string slurm_node;  // Empty: for whoever reads it.
  int self = 0;
  int brokers = 0;
  std::string host;
  TreeOptions options;
  Reach reach = Reach::elsewhere;  // Decides which addresses it listens on.
};

// A broker's own card on the way in, and a neighbour's on the way out.
struct Introduction {
  int broker = 0;
  Card card;
};

// All of a broker's neighbours listen, and it has their cards.
struct Go {};

struct BootFailure {
  std::string text;
  std::string host;  // Empty if unknown.
};

// Calls the roll. The root repeats it while it may regroup, so that a broker between trees knows
// that it is alive.
struct NewRound {};

// From a broker's front, after a failure: the broker and all of its ranks are dead.
struct Farewell {
  std::string slurm_node;
};

// A scheduler may signal only the brokers. Between runs, no engine is there to tell the root.
struct GotSignal {
  std::string slurm_node;
  int signal = 0;
};

// To a relay.
struct OpenLogin {
  std::string host;
  std::vector<std::string> argv;
};
struct CloseLogin {
  std::string host;
};

// To a relay: input for one of its logins. From a relay: a line of that login's output.
struct RelayedText {
  std::string host;
  std::string text;
};

// From a relay.
struct LoginEnded {
  std::string host;
  Exit exit;
};

using BootMessage =
    std::variant<Greeting, Assignment, Introduction, Go, BootFailure, NewRound, Farewell, GotSignal,
                 OpenLogin, CloseLogin, RelayedText, LoginEnded>;

struct BootLine {
  std::optional<int> round;  // Empty: whichever is the current one.
  BootMessage message;
};

// How long a broker between trees waits for a line from the root, before it exits.
inline Duration patience_between_trees(const TreeOptions& options) {
  return std::max<Duration>(options.host_timeout, std::chrono::seconds{10});
}

// With a line feed at each end, in case a banner lacks its last one.
std::string format_boot_line(const BootLine& line);

// Nothing for a line that is not ours. A BootFailure for one from another release, or a damaged
// one.
std::optional<BootLine> parse_boot_line(std::string_view line);

}  // namespace upmi::broker
