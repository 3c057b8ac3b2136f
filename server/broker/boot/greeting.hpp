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
// A remote broker may send BootFailure at any point.
// Each message is one marked line, so whatever else a login prints is told apart from it. srun
// sends every line to every broker, so messages say whom they concern.
#pragma once

#include <optional>
#include <string>
#include <variant>

#include "server/broker/position.hpp"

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

using BootMessage = std::variant<Greeting, Assignment, Introduction, Go, BootFailure>;

// With a line feed at each end, in case a banner lacks its last one.
std::string format_boot_line(const BootMessage& message);

// Nothing for a line that is not ours. A BootFailure for one from another release, or a damaged
// one.
std::optional<BootMessage> parse_boot_line(std::string_view line);

}  // namespace upmi::broker
