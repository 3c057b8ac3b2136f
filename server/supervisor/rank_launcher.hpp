// Turns the engine's processes into real ones: command, environment, streams and binding.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "server/engine/roster.hpp"
#include "server/pmix/server.hpp"
#include "server/process/clone_pool.hpp"
#include "server/process/command.hpp"
#include "server/supervisor/rank_environment.hpp"
#include "server/supervisor/rank_streams.hpp"

namespace upmi::supervisor {

// The processes of one namespace that run on this host.
struct LocalNamespace {
  std::vector<std::optional<process::Command>> commands;  // By appnum; only those that run here.
  engine::ProcessId first = 0;
  int local_size = 0;
  int size = 0;
};

// One attempt to start a process, and our ends of its streams.
struct StartedRank {
  engine::ProcessId id = 0;
  RankId rank;
  int appnum = 0;

  process::Environment own_variables;
  int pid = 0;  // 0 if it failed, or was not tried after another's failure.
  std::optional<StartError> error;
  Descriptor socket;
  Descriptor out;
  Descriptor err;
};

class RankLauncher {
 public:
  // `input` is for the rank that gets standard input. Throws StartError and other runtime errors.
  RankLauncher(const Job& job, int host, Descriptor input);

  // Every rank of the batch has had its streams prepared.
  void start(const LocalNamespace& local, std::span<StartedRank> batch);

  RankStreams& streams() { return streams_; }
  pmix::Server* pmix() const { return pmix_.get(); }

 private:
  void start_one(process::ProcessCloner& cloner, const LocalNamespace& local, StartedRank& started);

  const JobSpec& spec_;
  bool offers_pmi_;
  Descriptor input_;
  std::vector<std::vector<unsigned long>> cpu_masks_;
  process::ClonePool pool_;
  RankStreams streams_;
  std::unique_ptr<pmix::Server> pmix_;
  std::optional<RankEnvironment> environment_;
};

}  // namespace upmi::supervisor
