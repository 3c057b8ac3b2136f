// What the parts of one run send each other, and the plan from which they are made. To a Broker,
// all of it is only bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "server/engine/messages.hpp"
#include "server/job/cluster.hpp"
#include "server/launch/inquiry.hpp"
#include "server/output/sink.hpp"

namespace upmi::broker {

// How many bytes of each stream a child may have on their way, until it gets Credit for them.
constexpr std::size_t output_window = std::size_t{512} << 10;

// Up: whole lines.
struct Output {
  output::Stream stream = output::Stream::out;
  std::uint64_t turn = 0;  // Changes where the last line was left open, and another's words follow.
  bool only_notices = false;  // So the job loses nothing if they cannot be written.
  std::string bytes;  // Last, since the encoder would copy them again to make room for more.
};

// Down: the parent has passed on that many bytes.
struct Credit {
  output::Stream stream = output::Stream::out;
  std::size_t bytes = 0;
};

// Down, to the hosts of the ranks that read standard input; empty at its end. The next piece is
// sent after InputTaken.
struct Input {
  std::string bytes;
};

// Up.
struct InputTaken {
  std::uint64_t pieces = 0;                   // In all, by the fastest rank.
  std::optional<std::int64_t> shared_offset;  // Where the rank has stopped reading a SharedInput.
};

// A broker that has dropped out of this run. It is replaced, unless it answers the roll call.
struct LostBroker {
  int broker = 0;
  // Set if ranks may still run there or below: how much longer that broker may take to notice that
  // it has been given up.
  std::optional<Duration> time_to_notice;
};

// From a broker whose host is shutting down. The signal that it passes on is not the user's.
struct Shutdown {
  int broker = 0;
};

// From the broker that keeps the port for the job's rendezvous.
struct FreshPort {
  int number = 0;
};

// Up, to the root.
using ForNextRun = std::variant<LostBroker, Shutdown, FreshPort>;

// Up, last of all: the run is over on this host and below it. Says why, if some output was lost.
struct Done {
  std::optional<Cause> loss;
};

using Upward = std::variant<engine::Up, Output, InputTaken, ForNextRun, Done>;
using Downward = std::variant<engine::Down, Credit, Input>;

// Whose question it is: a visitor at the desk of that broker.
struct Asker {
  int broker = 0;
  std::uint32_t visitor = 0;
};

// Up, to the root.
struct RelayedQuestion {
  Asker asker;
  launch::Question question;
};

// Down, to the asker.
struct RelayedAnswer {
  Asker asker;
  launch::Answer answer;
};

// Between two InquiryRelays, outside any run.
using Inquiry = std::variant<RelayedQuestion, RelayedAnswer>;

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
  // The names of the variables that each host takes from its Flux broker.
  std::vector<std::string> from_flux_broker;
};

// What a run is to do.
struct Plan {
  Job job;
  std::optional<LoginEnvironment> login;
  std::string listed_name;  // For `upmi jobs`: the name of the job's first attempt.
};

std::string encode_plan(const Plan& plan);
// Returns nullopt unless the bytes are a plan for a tree of that many hosts.
std::optional<Plan> decode_plan(std::string_view bytes, int hosts);
std::string encode_upward(const Upward& message);
std::string encode_downward(const Downward& message);
std::optional<Upward> decode_upward(std::string_view bytes);
std::optional<Downward> decode_downward(std::string_view bytes);

}  // namespace upmi::broker
