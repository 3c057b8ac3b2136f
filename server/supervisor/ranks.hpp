// One host's running ranks: signals and reaps them, and tells the engine.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>

#include "server/output/output_relay.hpp"
#include "server/process/proc.hpp"
#include "server/supervisor/aftermath.hpp"
#include "server/supervisor/postmortem.hpp"
#include "server/supervisor/rank_sockets.hpp"
#include "server/supervisor/start_queue.hpp"

namespace upmi::supervisor {

class Ranks {
 public:
  struct Streams {
    RankSockets& sockets;
    const StartQueue& queue;  // For its gate.
    output::OutputRelay& out;
    output::OutputRelay& err;
  };

  Ranks(io::Loop& loop, engine::Engine& engine, Streams streams)
      : engine_(engine), streams_(streams), postmortem_(loop) {}

  void add(std::span<StartedRank> batch);

  // Kills those of a spawn that has failed.
  void disown(int nspace);
  void signal(int signal);
  void terminate(const engine::Terminate& order);
  // Also spares those that are dumping core, until stop_sparing().
  void kill(const std::vector<engine::ProcessId>& spared);
  // Those that it spares for that. A wrapper gets a last moment to pass the status on.
  std::vector<RankId> still_dumping();
  const KillRecord& kill_record() const { return killed_; }
  void stop_sparing() { spares_dumpers_ = false; }
  void find_dying();

  // Returns false if `pid` is not a rank.
  bool exited(int pid, const Exit& exit);
  // Call after reaping.
  void check_lingering();
  // Gives up on ranks that SIGKILL does not end.
  void abandon();

  std::size_t running() const { return running_.size(); }

 private:
  void read_all(engine::ProcessId id);
  bool is_cleaning_up_after_signal() const {
    return engine_.phase() == engine::HostPhase::winding_down || engine_.in_grace();
  }
  void ask_to_end(engine::ProcessId id, int signal);
  void kill_one(int pid);
  void find_dumpers();
  void examine(engine::ProcessId id, const Exit& exit);
  void report_exit(engine::ProcessId id, const Exit& exit);

  engine::Engine& engine_;
  Streams streams_;
  Postmortem postmortem_;
  std::unordered_map<int, engine::ProcessId> running_;  // By pid.

  KillRecord killed_;
  std::map<int, process::CoreDump> dumpers_;  // By the pid of the rank, which may be a wrapper.
  bool spares_dumpers_ = true;
  bool looked_for_dumpers_ = false;

  // After a terminating signal, a wrapper often dies before the program in it has cleaned up. Its
  // exit is held back while its process group lives.
  std::map<engine::ProcessId, Exit> lingering_;
  std::set<engine::ProcessId> asked_to_end_;
};

}  // namespace upmi::supervisor
