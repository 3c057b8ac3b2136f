// The phases in which a job ends, and every move between them.
//
// The judge has one phase for the whole job. Each host has its own, which follows the judge's
// messages. Whatever depends on how far the ending has come asks one of these two.
// docs/architecture.md shows the usual way through them as a sequence.
#pragma once

#include <cstddef>
#include <cstdint>

namespace upmi::engine {

// Both kinds of phase are listed in order, and no move goes back.
enum class JudgePhase : std::uint8_t {
  running,
  draining,      // The job has succeeded, and the ranks' background jobs may still write output.
  winding_down,  // The cause is known, and the ranks have some time to exit by themselves.
  freezing,      // Freeze has gone down, and the hosts note who has failed so far.
  ending,        // End has gone down, and the verdict waits for the hosts' summaries.
};

enum class JudgeEvent : std::uint8_t {
  interrupted,  // The launcher got a signal that ends the job.
  insisted,     // The user pressed Ctrl-C a second time.
  // A rank has left, and the others are expected to follow: rank 0 ran a job of its own, or the
  // rank has answered a scheduler's warning.
  leader_left,
  fault,            // A fault that ends the job, or a timeout.
  launcher_failed,  // A fault after which nobody waits for the ranks to wind down.
  succeeded,        // All ranks have exited, and none has failed.
  all_idle,         // No process is left that is worth waiting for.
  all_frozen,
  out_of_time,  // The phase has lasted as long as it may.
};

constexpr JudgePhase after(JudgePhase phase, JudgeEvent event) {
  using enum JudgePhase;
  const JudgePhase same = phase;
  // clang-format off
  const JudgePhase table[][9] = {
    //                  interrupted   insisted leader_left   fault     launcher_ succeeded all_    all_    out_of_
    //                                                                 failed              idle    frozen  time
    /* running      */ {winding_down, same,    winding_down, freezing, ending,   draining, ending, same,   same},
    /* draining     */ {winding_down, same,    same,         freezing, freezing, same,     ending, same,   ending},
    /* winding_down */ {same,         ending,  same,         same,     ending,   same,     ending, same,   ending},
    /* freezing     */ {same,         ending,  same,         same,     same,     same,     same,   ending, ending},
    /* ending       */ {same,         same,    same,         same,     same,     same,     same,   same,   same},
  };
  // clang-format on
  return table[static_cast<std::size_t>(phase)][static_cast<std::size_t>(event)];
}

enum class HostPhase : std::uint8_t {
  running,       // The job's own ranks are started only in this phase.
  winding_down,  // The ranks have been passed a signal that ends the job.
  inspecting,    // What the ranks have already sent is being read, and who is dying.
  frozen,        // The evidence is fixed. Nothing that a rank does from now on is a fault.
  killing,       // Under --grace, this begins with SIGTERM.
  finishing,     // The job has succeeded, so nothing is killed.
  cleaning_up,   // No rank is left. What the ranks left behind is being removed.
  done,          // The summary has gone up. Only output may still be on its way.
};

enum class HostEvent : std::uint8_t {
  interrupted,  // A signal that ends the job, by any route.
  freeze,
  inspected,
  kill,    // End, with a kill.
  finish,  // End, without one.
  no_rank_left,
  cleaned_up,
};

constexpr HostPhase after(HostPhase phase, HostEvent event) {
  using enum HostPhase;
  const HostPhase same = phase;
  // clang-format off
  const HostPhase table[][7] = {
    //                  interrupted   freeze      inspected kill     finish     no_rank_     cleaned_
    //                                                                          left         up
    /* running      */ {winding_down, inspecting, same,     killing, finishing, same,        same},
    /* winding_down */ {same,         inspecting, same,     killing, finishing, same,        same},
    /* inspecting   */ {same,         same,       frozen,   killing, finishing, same,        same},
    /* frozen       */ {same,         same,       same,     killing, finishing, same,        same},
    /* killing      */ {same,         same,       same,     same,    same,      cleaning_up, same},
    /* finishing    */ {same,         same,       same,     same,    same,      cleaning_up, same},
    /* cleaning_up  */ {same,         same,       same,     same,    same,      same,        done},
    /* done         */ {same,         same,       same,     same,    same,      same,        same},
  };
  // clang-format on
  return table[static_cast<std::size_t>(phase)][static_cast<std::size_t>(event)];
}

}  // namespace upmi::engine
