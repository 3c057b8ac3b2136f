// One host's running ranks: signals and reaps them, and tells the engine.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <unordered_map>

#include "server/process/proc.hpp"
#include "server/supervisor/memory_kills.hpp"
#include "server/supervisor/postmortem.hpp"
#include "server/supervisor/signal_sender.hpp"
#include "server/supervisor/starter.hpp"
#include "server/supervisor/stray_sweep.hpp"

namespace upmi::supervisor {

// Owns each rank from its start until the engine has been told of its exit. The Supervisor and
// Teardown call it, on the loop's thread.
class Ranks {
 public:
  struct Setup {
    io::Loop& loop;
    const Rules& rules;
    bool has_report;
    bool traces_crashes;
    engine::Engine& engine;
    Starter& starter;
    RankSockets& sockets;
    RankOutput& output;
    std::function<void()> on_examined;                             // Should call check_lingering().
    std::function<void(int pid, const Exit&)> other_child_exited;  // May be empty.
  };

  explicit Ranks(Setup setup) : setup_(std::move(setup)) {}

  void add(RankStart& start);
  // Collects every child of this process that has exited.
  void reap();

  // Kills those of a spawn that has failed.
  void disown(int nspace);
  void signal(const engine::SignalRanks& order);
  void terminate(const engine::Terminate& order);
  // Tells the engine what the ranks have sent so far, and which of them are dying.
  void inspect();
  // Also spares the ranks that are dumping core. Call check_killed() afterwards.
  void kill(const std::vector<engine::ProcessId>& spared);
  const KillRecord& kill_record() const { return killed_; }
  const MemoryKills& memory_kills() const { return memory_kills_; }

  // Call these two after reaping, and now and then for as long as they return true.
  // Reports the exits that were held back, once their reason is gone.
  bool check_lingering();
  // Kills the ranks whose core dump is over or out of time, and gives up on ranks that do not die.
  bool check_killed();

  const Postmortem& postmortem() const { return postmortem_; }

  // Whether a process that was asked to end still runs, and is not known to be any rank's.
  bool any_stray_is_ending() { return sender_.any_left_of(SignalSender::no_rank); }

 private:
  // A rank that has been reaped, and whose exit the engine has not been told yet.
  struct Lingering {
    Exit exit;
    Duration since{};
    int survivor = 0;  // The pid of a program that may still be saving after a warning, or 0.
  };

  // A rank that is spared because it, or the program inside it, is dumping core. A crash that
  // --trace-crashes holds counts too.
  struct Dumper {
    process::CoreDump dump;
    Duration since{};
    Duration spared_until{};
    bool is_held = false;
  };

  // Returns whether there may be more.
  bool serve_requests();
  // Returns false if `pid` is not a rank.
  bool exited(int pid, const Exit& exit);
  void read_all(engine::ProcessId id);
  bool awaits_postmortem(engine::ProcessId id, const Lingering& rank) const;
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
  void find_dying();
  void check_dumpers();
  void report_exit(engine::ProcessId id, const Exit& exit);

  Setup setup_;
  engine::Engine& engine_ = setup_.engine;
  Postmortem postmortem_{setup_.loop, engine_, setup_.traces_crashes, setup_.on_examined};
  MemoryKills memory_kills_{setup_.loop, engine_};
  std::unordered_map<int, engine::ProcessId> running_;  // By pid.

  KillRecord killed_;
  // Read just before the kill, after which a rank never reaps its children to inherit their usage.
  std::map<engine::ProcessId, Usage> usage_of_families_;
  Duration last_kill_or_exit_{};
  std::map<int, Dumper> dumpers_;  // By the pid of the rank, which may be a wrapper.
  bool looked_for_dumpers_ = false;

  SignalSender sender_;
  bool was_asked_to_end_ = false;
  int last_warning_ = 0;
  std::map<engine::ProcessId, Lingering> lingering_;
};

}  // namespace upmi::supervisor
