// What travels on the links of the tree.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "server/engine/messages.hpp"
#include "server/job/cluster.hpp"
#include "server/output/sink.hpp"

namespace upmi::broker {

// Up: this broker and all below it are linked. Their machines come along, by number.
struct Ready {
  std::vector<std::pair<int, Machine>> hosts;
};

// Up: whole lines. A child keeps only so many bytes on their way, until it gets Credit for them.
struct Output {
  output::Stream stream = output::Stream::out;
  std::string bytes;
  std::uint64_t turn = 0;  // Changes where the last line was left open, and another's words follow.
  bool only_notices = false;  // So the job loses nothing if they cannot be written.
};

struct Credit {
  output::Stream stream = output::Stream::out;
  std::size_t bytes = 0;
};

// Down, to the hosts of the ranks that read standard input; empty at its end. The next piece is
// sent after InputTaken.
struct Input {
  std::string bytes;
};

struct InputTaken {
  std::uint64_t pieces = 0;  // In all, by the fastest rank.
};

// What a login does not bring along.
struct LoginEnvironment {
  std::vector<std::string> environment;
  std::string directory;
  unsigned file_mode_mask = 0;
  std::vector<SoftLimit> limits;
  // srun has brought most of the environment, and what Slurm has set on each node is to stay.
  bool after_srun = false;
  // Where srun only leads back to the launcher's own host, the ranks keep the launcher's variables
  // and CPUs, which the user may have narrowed to some of the job's. Otherwise these are empty.
  std::vector<std::string> kept_environment;
  std::vector<int> kept_cpus;
  int kept_niceness = 0;
  // Variables that name folders of the launcher's host. Another host takes one only if it has no
  // value of its own, and has that folder too.
  std::vector<std::string> folders;
};

// Down, once the whole tree is linked. Without a job, everyone shuts down.
struct Start {
  std::optional<Job> job;
  std::optional<LoginEnvironment> login;
};

// Up, last of all: no more output will come. Says why, if some was lost.
struct Done {
  std::optional<Cause> loss;
  std::optional<std::int64_t> input_offset;  // Only for a SharedInput.
};

// Down: the child may exit.
struct Goodbye {};

using Upward = std::variant<Ready, engine::Up, Output, InputTaken, Done>;
using Downward = std::variant<Start, engine::Down, Credit, Input, Goodbye>;

std::string encode_upward(const Upward& message);
std::string encode_downward(const Downward& message);
std::optional<Upward> decode_upward(std::string_view bytes);
std::optional<Downward> decode_downward(std::string_view bytes);

}  // namespace upmi::broker
