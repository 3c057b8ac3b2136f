// Sends signals to the ranks' programs, and follows the processes that it has asked to end.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "server/engine/actions.hpp"
#include "server/process/signal_targets.hpp"

namespace upmi::supervisor {

// Owned by Ranks, and used on the loop's thread. A *stray* is a process of the job's session that
// is not known to belong to any rank.
class SignalSender {
 public:
  static constexpr engine::ProcessId no_rank = -1;  // Stands for the strays.

  struct Recipient {
    engine::ProcessId id = no_rank;
    int group = 0;  // The rank's pid, which names its process group even after its exit.
    bool is_running = false;
    int program = 0;  // The process that speaks PMI or PMIx for it, or 0.
  };

  enum class Strays : std::uint8_t { included, left_out };
  void send(std::span<const Recipient> ranks, const engine::SignalRanks& order, Strays strays);

  // Returns a program that handles `signal` and has outlived its rank, or 0 if there is none.
  static int find_survivor(const Recipient& rank, int signal);

  // Lets held shells go on once their programs have ended. Returns whether any is still held.
  bool release_shells();
  // For a rank that has exited, or for `no_rank`: whether a process of it is still ending. Also
  // passes the signal on to processes whose guardian has ended without ending them.
  bool any_left_of(engine::ProcessId id);

  // For any child that is not a rank.
  void note_exit(int pid, const Exit& exit);
  // The first status other than 0 of a program whose wrapper could not pass it on.
  std::optional<Exit> program_exit(engine::ProcessId id) const;

 private:
  // A rank that has been asked to end.
  struct Ending {
    int group = 0;
    std::vector<process::SignalTarget> targets;
    std::vector<int> held_shells;
    std::optional<Exit> program_exit;
  };

  void send_to(const Recipient& rank, const std::vector<int>& roots,
               const engine::SignalRanks& order);
  void add_targets(Ending& ending, const std::vector<process::SignalTarget>& targets);
  void ask_to_end(const process::SignalTarget& target) const;
  void adopt_orphans(Ending& ending);
  void end_unguarded(Ending& ending);

  engine::SignalRanks order_;        // What has asked the ranks to end.
  bool ending_has_handler_ = false;  // Whether any process had a handler or a trap for that signal.
  std::map<engine::ProcessId, Ending> endings_;
  std::set<int> known_;  // Every process that has been a target.
};

}  // namespace upmi::supervisor
