// Turns the engine's processes into real ones: command, environment, streams and binding.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "server/engine/roster.hpp"
#include "server/launch/command.hpp"
#include "server/launch/crew.hpp"
#include "server/launch/sink.hpp"
#include "server/pmix/server.hpp"

namespace upmi::launch {

// The processes of one group that run on this host.
struct Cohort {
  std::vector<std::optional<Command>> commands;  // By appnum; only those that run here.
  engine::ProcessId first = 0;
  int local_size = 0;
  int size = 0;
};

// One attempt to start a process, and our ends of its streams.
struct Birth {
  engine::ProcessId id = 0;
  RankId rank;
  int appnum = 0;

  Environment own_variables;
  int pid = 0;  // 0 if it failed, or was not tried after another's failure.
  std::optional<StartError> error;
  Descriptor socket;
  Descriptor out;
  Descriptor err;
};

class Starter {
 public:
  // `input` is for the rank that gets standard input. Throws StartError and other runtime errors.
  Starter(const Job& job, int host, Descriptor input);

  void start(const Cohort& cohort, std::span<Birth> births);

  pmix::Server* pmix() const { return pmix_.get(); }

 private:
  Environment variables_of(const Cohort& cohort, const Birth& birth) const;
  void start_one(Spawner& spawner, const Cohort& cohort, Birth& birth) const;
  Descriptor open_output(const RankId& rank, Stream stream, Descriptor& our_end) const;

  const JobSpec& spec_;
  bool offers_wire_;
  bool gives_terminals_;
  Descriptor input_;
  Descriptor output_directory_;
  std::vector<std::vector<unsigned long>> cpu_masks_;
  Crew crew_;
  std::unique_ptr<pmix::Server> pmix_;
};

}  // namespace upmi::launch
