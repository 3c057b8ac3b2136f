// A random job: where its ranks run, what each means to do, and what goes wrong.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "t/sim/tree.hpp"

namespace upmi::sim {

enum class Wire : std::uint8_t { pmi1, pmi2, fast };

enum class Do : std::uint8_t {
  init,  // `number` is a Wire.
  put,
  get,
  barrier,
  ring,
  put_attribute,
  await_attribute,
  publish,
  lookup,
  finalize,
  abort,   // With the code `number`.
  babble,  // Send something that is not PMI.
  sleep,   // For `number` milliseconds.
  close,
  exit,   // With the status `number`.
  crash,  // Of the signal `number`.
};

struct Step {
  Do what = Do::exit;
  int number = 0;
  std::string key;
  std::string value;
};

// A rank that reaches the end of its script blocks for ever.
using Script = std::vector<Step>;

struct Plan {
  Script script;
  // These two replace the script, even in the middle of a request or a wait.
  Script accident;
  Script on_losing_a_peer;
  Time accident_at{};
  bool ignores_signals = false;
  Script on_sigterm;  // Under --grace, unless it ignores signals.
};

struct Outage {
  int host = 0;
  Time at{};
  bool silent = false;  // The link to its parent is cut; otherwise its broker is killed.
};

struct HoldUp {
  int host = 0;
  Time at{};
  Duration time{};
};

constexpr Duration host_timeout = 10s;
constexpr Duration longest_sampling = 400ms;

struct Scenario {
  Job job;
  engine::TreeShape tree;
  std::vector<Plan> plans;  // By rank.
  std::optional<Outage> outage;
  std::optional<HoldUp> hold_up;
  std::optional<Time> interrupt_at;
  int mishaps = 0;  // Those that do not follow from another.
  bool has_victims = false;
  Duration link_delay{};  // At most.
  Duration rank_delay{};
};

Scenario invent(Random& random);

std::string describe(const Scenario& scenario);

}  // namespace upmi::sim
