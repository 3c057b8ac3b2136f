// The bootstrap of placed brokers, over the standard streams of ssh or srun.
//
// A broker greets, and is given its seat; it offers its card, and is introduced to its neighbours.
// Each message is one marked line, so whatever else a login prints is told apart from it. srun
// sends every line to every broker, so messages say whom they concern.
#pragma once

#include <optional>
#include <string>
#include <variant>

#include "server/broker/address.hpp"
#include "server/broker/card.hpp"

namespace upmi::broker {

struct Greeting {
  std::string slurm_node;
  std::string network;
  auto fields() { return std::tie(slurm_node, network); }
};

struct Assignment {
  std::string slurm_node;  // Empty: for whoever reads it.
  int self = 0;
  int brokers = 0;
  std::string host;
  TreeOptions options;
  Reach reach = Reach::elsewhere;
  auto fields() { return std::tie(slurm_node, self, brokers, host, options, reach); }
};

// A broker's own card on the way in, and a neighbour's on the way out.
struct Introduction {
  int broker = 0;
  Card card;
  auto fields() { return std::tie(broker, card); }
};

struct Go {
  auto fields() { return std::tie(); }
};

struct Failure {
  std::string text;
  std::string host;  // Empty if unknown.
  auto fields() { return std::tie(text, host); }
};

using BootMessage = std::variant<Greeting, Assignment, Introduction, Go, Failure>;

// With a line feed at each end, in case a banner lacks its last one.
std::string format_boot_line(const BootMessage& message);

// Nothing for a line that is not ours. A Failure for one from another release, or a damaged one.
std::optional<BootMessage> parse_boot_line(std::string_view line);

}  // namespace upmi::broker
