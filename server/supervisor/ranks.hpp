// One host's running ranks: signals and reaps them, and tells the engine.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <unordered_map>

#include "server/output/output_relay.hpp"
#include "server/process/proc.hpp"
#include "server/supervisor/aftermath.hpp"
#include "server/supervisor/postmortem.hpp"
#include "server/supervisor/rank_sockets.hpp"
#include "server/supervisor/signal_sender.hpp"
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

  Ranks(io::Loop& loop, engine::Engine& engine, Streams streams, const Rules& rules)
      : engine_(engine),
        streams_(streams),
        postmortem_(loop),
        kill_after_(rules.kill_after),
        signal_skew_(engine::limits::signal_skew_for(rules)) {}

  void add(std::span<StartedRank> batch);

  // Kills those of a spawn that has failed.
  void disown(int nspace);
  void signal(const engine::SignalRanks& order);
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
  // Call after reaping, and now and then for as long as it returns true.
  bool check_lingering();
  // Whether a process that was asked to end still runs, and is not known to be any rank's.
  bool any_stray_is_ending() { return sender_.any_left_of(SignalSender::no_rank); }
  // Gives up on ranks that SIGKILL does not end.
  void abandon();

  std::size_t running() const { return running_.size(); }

 private:
  // A rank that has been reaped, and whose exit the engine has not been told yet.
  struct Lingering {
    Exit exit;
    Duration since{};
    int survivor = 0;  // The pid of a program that may still be saving after a warning, or 0.
  };

  void read_all(engine::ProcessId id);
  bool lingers(engine::ProcessId id, const Lingering& rank);
  bool is_cleaning_up_after_signal() const {
    return engine_.ending().is_winding_down() || engine_.ending().in_grace();
  }
  SignalSender::Recipient recipient(engine::ProcessId id, bool is_running) const;
  std::vector<SignalSender::Recipient> recipients() const;
  int survivor_of_warning(engine::ProcessId id, const Exit& exit) const;
  Duration time_for_survivor(const Exit& exit) const;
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

  std::optional<Duration> kill_after_;
  Duration signal_skew_;  // As in SignalInbox.
  SignalSender sender_;
  bool was_asked_to_end_ = false;
  int last_warning_ = 0;
  std::map<engine::ProcessId, Lingering> lingering_;
};

}  // namespace upmi::supervisor
