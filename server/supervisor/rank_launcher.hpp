// Turns the engine's processes into real ones: command, environment, streams and binding.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "server/bind/plan.hpp"
#include "server/engine/roster.hpp"
#include "server/process/clone_pool.hpp"
#include "server/process/command.hpp"
#include "server/supervisor/rank_environment.hpp"
#include "server/supervisor/rank_streams.hpp"

namespace upmi::supervisor {

// The processes of one namespace that have yet to start on this host.
struct LocalNamespace {
  const engine::Namespace* nspace = nullptr;
  std::vector<std::optional<process::Command>> commands;  // By appnum; only those that run here.
  RankEnvironment environment;
  std::span<const bind::Share> shares;  // By local rank, unless no rank has wishes.
  engine::ProcessId next = 0;
};

// One attempt to start a process, and our ends of its streams.
struct StartedRank {
  engine::ProcessId id = 0;
  RankId rank;
  int appnum = 0;

  const bind::Share* share = nullptr;
  process::Environment own_variables;
  int pid = 0;  // 0 if it failed, or was not tried after another's failure.
  std::optional<StartError> error;
  Descriptor socket;
  std::array<StreamEnd, 2> streams;
};

class RankLauncher {
 public:
  // Throws StartError and other runtime errors.
  RankLauncher(const Job& job, int host, RankInputs inputs, output::PatternFacts facts);

  // The ranks' end of the connector.
  void pass_on(Descriptor connector) { connector_ = std::move(connector); }
  int connector() const { return connector_.get(); }

  // Every rank of the batch has had its streams prepared.
  void start(const LocalNamespace& local, std::span<StartedRank> batch);

  RankStreams& streams() { return streams_; }

 private:
  void start_one(process::ProcessCloner& cloner, const LocalNamespace& local, StartedRank& started);

  const JobSpec& spec_;
  bool offers_pmi_;
  RankInputs inputs_;
  Descriptor connector_;
  process::ClonePool pool_;
  RankStreams streams_;
};

}  // namespace upmi::supervisor
