// Turns the engine's processes into real ones: command, environment, streams and binding. This is
// the part of a start that can block, so it runs on the Starter's worker.
#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <string>
#include <vector>

#include "server/bind/plan.hpp"
#include "server/engine/actions.hpp"
#include "server/process/clone_pool.hpp"
#include "server/process/command.hpp"
#include "server/supervisor/rank_environment.hpp"
#include "server/supervisor/rank_streams.hpp"

namespace upmi::supervisor {

// One namespace's share of this host. It holds copies, since the worker may outlive the engine.
struct LocalNamespace {
  // The loop sets these, before the worker sees the namespace.
  NamespacePlan plan;
  engine::ProcessId first = 0;
  int size = 0;
  // By appnum, for the programs that run here: the first two layers of their environment.
  std::vector<std::optional<process::Environment>> environments;
  std::vector<bind::Share> shares;  // By local rank, unless no rank has wishes.
  std::optional<pmix::Address> pmix;
  std::string error_folder;  // As in Starter.
  bool is_oversubscribed = false;

  // RankLauncher::prepare() sets these.
  std::vector<std::optional<process::Command>> commands;  // Like `environments`.
  std::optional<RankEnvironment> environment;
  std::optional<pmix::OwnLibrary> own_libpmix;

  std::atomic<bool> is_cancelled = false;
};

// One attempt to start a process.
struct RankStart {
  engine::ProcessId id = 0;
  RankId rank;
  int appnum = 0;
  const bind::Share* share = nullptr;

  process::CloneProgress progress;
  // Our ends. They are the loop's from the moment that `progress` shows a start.
  Descriptor socket;
  std::array<StreamEnd, 2> streams;

  // Only for the worker.
  process::Environment own_variables;
  std::optional<StartError> error;
};

// Ranks that are handed to the worker together.
struct Batch {
  explicit Batch(std::size_t size) : ranks(size) {}

  std::vector<RankStart> ranks;
  std::atomic<bool> is_cloning = false;  // The output files are open.
};

// Owns a copy of the job, the ranks' standard input and the threads that clone. The loop constructs
// the launcher, and only the worker uses it afterwards. The ranks die with the launcher or the
// worker's thread.
class RankLauncher {
 public:
  struct Setup {
    Job job;
    int host = 0;
    std::string directory;  // To change to first, unless it is empty.
    output::PatternFacts facts;
    RankInputs inputs;
  };

  // Call before the process has further threads, which would make reserving descriptors slow.
  // Throws StartError and other runtime errors, as do all methods.
  explicit RankLauncher(Setup setup);

  // The ranks' end of the connector. Call it on the loop, before prepare().
  void pass_on(Descriptor connector) { connector_ = std::move(connector); }

  // Finds the namespace's programs, and reads the files that their environment depends on.
  void prepare(LocalNamespace& local);

  // Prepares the namespace if need be, and starts the ranks of the batch. It stops before a rank
  // whose output file cannot be opened yet, and returns the path of that file.
  std::optional<std::string> start(LocalNamespace& local, Batch& batch);

 private:
  void start_one(process::ProcessCloner& cloner, const LocalNamespace& local, RankStart& start);

  Setup setup_;
  std::vector<process::ChildLimit> limits_;
  Descriptor connector_;
  process::ClonePool pool_;
  std::optional<RankStreams> streams_;
  std::string name_for_mpich_;
};

}  // namespace upmi::supervisor
