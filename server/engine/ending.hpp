// How a job ends, in three tables.
//
//   1. reaction_to()  Hosts report facts. The root looks each fact up, with the job's policy.
//   2. job_moves      The reaction moves the job into its next phase, which sends an order down.
//   3. host_moves     The order moves each host into its next phase, which acts on the ranks.
//
// JobEnding plays the second table, and HostEnding the third. Whatever depends on how far the
// ending has come asks one of the two for its phase.
//
// To add a way for a job to end: add a Fact and its row, and report the fact where it is seen. If
// no Reaction fits, add a reaction and the moves that it needs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>

namespace upmi::engine {

// --- 1. Facts and reactions

// What has gone wrong. A fact says nothing about what is to happen next.
enum class Fact : std::uint8_t {
  rank_exited,   // With a status other than 0, or without finalizing.
  rank_crashed,  // Or died of SIGKILL.
  // Under ULFM these three take their place.
  casualty_exited,
  casualty_crashed,
  // MPI cannot be told of the failure: before the end of MPI_Init, say.
  rank_failed_unnoticed,
  rank_failed_after_finalize,
  rank_aborted,          // Or broke the protocol.
  rank_deserted,         // A living rank waits for a rank that has left.
  awaited_rank_crashed,  // A spawned rank, whose parent waits for it outside PMI.
  rank_answered_signal,  // Failed or aborted, after a signal had asked it to end.
  inner_job_ended,       // Rank 0 ran a job of its own, and has printed that job's verdict.
  ranks_stuck,           // In waits that nobody can end, or past --exit-timeout.
  time_limit_reached,
  store_overflowed,
  start_failed,
  host_lost,
  spare_host_lost,  // No rank has ever been placed on that host or below it.
  output_lost,
  launcher_failed,
  last = launcher_failed,
};

struct Policy {
  bool keep_going = false;  // The option --keep-going.
  bool warned = false;      // The ranks have had a warning signal, and may be saving their work.
};

enum class Reaction : std::uint8_t {
  announce,   // Tell the user. The job goes on, and can still succeed.
  outlive,    // The same for a rank's death. See Evidence::quiet_failure() for the job's status.
  tolerate,   // The ranks go on, and the job will end with this failure's status. While they wind
              // down with no time limit, an abort or a crash starts such a limit.
  wind_down,  // The other ranks get some time to exit by themselves.
  end,        // Find the first cause, and kill the ranks.
  explain,    // The same, and the verdict says where each rank was.
  abandon,    // Kill the ranks at once, with no --grace.
};

constexpr Reaction reaction_to(Fact fact, Policy policy) {
  using enum Reaction;
  // clang-format off
  constexpr Reaction table[][4] = {
    //                                 by default --keep-going warned     both
    /* rank_exited                */ { end,       tolerate,    wind_down, tolerate  },
    /* rank_crashed               */ { end,       tolerate,    end,       tolerate  },
    /* casualty_exited            */ { outlive,   outlive,     outlive,   outlive   },
    /* casualty_crashed           */ { outlive,   outlive,     outlive,   outlive   },
    /* rank_failed_unnoticed      */ { end,       end,         end,       end       },
    /* rank_failed_after_finalize */ { tolerate,  tolerate,    tolerate,  tolerate  },
    /* rank_aborted               */ { end,       end,         end,       end       },
    /* rank_deserted              */ { end,       end,         wind_down, wind_down },
    /* awaited_rank_crashed       */ { end,       end,         end,       end       },
    /* rank_answered_signal       */ { tolerate,  tolerate,    tolerate,  tolerate  },
    /* inner_job_ended            */ { wind_down, wind_down,   wind_down, wind_down },
    /* ranks_stuck                */ { end,       end,         end,       end       },
    /* time_limit_reached         */ { explain,   explain,     explain,   explain   },
    /* store_overflowed           */ { end,       end,         end,       end       },
    /* start_failed               */ { end,       end,         end,       end       },
    /* host_lost                  */ { end,       end,         end,       end       },
    /* spare_host_lost            */ { announce,  announce,    announce,  announce  },
    /* output_lost                */ { end,       end,         end,       end       },
    /* launcher_failed            */ { abandon,   abandon,     abandon,   abandon   },
  };
  // clang-format on
  static_assert(std::size(table) == static_cast<std::size_t>(Fact::last) + 1);
  return table[static_cast<std::size_t>(fact)]
              [(policy.keep_going ? 1 : 0) + (policy.warned ? 2 : 0)];
}

// --- What the two tables of phases have in common

// In any phase from `first` to `last`, `event` leads to `next`.
template <class Phase, class Event>
struct Move {
  Phase first;
  Phase last;
  Event event;
  Phase next;
};

// The first row that fits decides. If none fits, the event changes nothing.
template <class Phase, class Event, std::size_t Count>
constexpr Phase next_phase(const Move<Phase, Event> (&moves)[Count], Phase phase, Event event) {
  for (const auto& move : moves) {
    if (move.event == event && move.first <= phase && phase <= move.last) return move.next;
  }
  return phase;
}

// --- 2. The job's phases, on the root

// No move goes back up this list. JobEnding::time_in() has the deadlines up to `freezing`. From
// `grace` on, each host keeps its own time, and a parent drops a child that is silent or held up.
enum class JobPhase : std::uint8_t {
  running,
  draining,      // The job has succeeded, and the ranks' background jobs may still write output.
  winding_down,  // The cause is known, and the ranks have some time to exit by themselves.
  sampling,      // Like `freezing`, and the hosts also read the ranks' stacks for the verdict.
  freezing,      // The hosts note who has failed so far. Nobody kills yet.
  grace,         // The ranks have had the SIGTERM of --grace.
  killing,
  abandoning,  // Like `killing`, because the launcher has failed.
  finishing,   // The job has succeeded, so nothing is killed.
  concluded,   // The verdict is given. Only output may still be on its way.
  leaving,     // Nothing is left to kill, but nobody waits for a held-up host's last output.
  hurrying,    // Like `killing`, and nobody waits for core files or output.
};

enum class JobEvent : std::uint8_t {
  // The reactions of those names.
  wind_down,
  end,
  explain,
  abandon,
  // From the user or the scheduler.
  interrupted,  // A signal that ends the job.
  insisted,     // A second Ctrl-C.
  // From all hosts together.
  all_succeeded,
  all_exited,  // And some rank has failed. After a signal, only all_idle counts.
  all_idle,    // No process is left that is worth waiting for.
  all_frozen,
  all_done,
  out_of_time,
};

constexpr JobPhase after(JobPhase phase, JobEvent event) {
  using enum JobPhase;
  using enum JobEvent;
  // clang-format off
  constexpr Move<JobPhase, JobEvent> job_moves[] = {
    // from         through       on               to
    {running,       running,      all_succeeded,   draining},
    {draining,      draining,     all_idle,        finishing},
    {draining,      draining,     out_of_time,     finishing},

    {running,       draining,     interrupted,     winding_down},
    {running,       running,      wind_down,       winding_down},
    {running,       winding_down, all_exited,      killing},
    {winding_down,  winding_down, all_idle,        killing},
    {winding_down,  winding_down, out_of_time,     grace},

    {running,       draining,     explain,         sampling},
    {running,       draining,     end,             freezing},
    {sampling,      freezing,     all_frozen,      grace},
    {sampling,      freezing,     out_of_time,     grace},
    {grace,         grace,        all_idle,        killing},
    {grace,         grace,        out_of_time,     killing},  // At once, if no grace is due.
    {grace,         finishing,    all_done,        concluded},
    {finishing,     finishing,    out_of_time,     leaving},
    {finishing,     concluded,    interrupted,     leaving},

    {running,       freezing,     abandon,         abandoning},
    {grace,         leaving,      abandon,         hurrying},
    {winding_down,  leaving,      insisted,        hurrying},
  };
  // clang-format on
  return next_phase(job_moves, phase, event);
}

// --- 3. Each host's phases

// No move goes back up this list. HostEnding::time_in() has the deadlines that the engine keeps,
// and supervisor/limits.hpp those for killing and cleaning up. A host is *alone* once it can get no
// further order, and then decides for itself when its ranks have had enough time.
enum class HostPhase : std::uint8_t {
  running,
  draining,      // As in JobPhase.
  saving,        // A rank has exited after a warning signal. The others run on, to save their work.
  winding_down,  // The ranks have been passed a signal that ends the job.
  // A scheduler that ends a job signals the hosts and the batch script, and the launcher may die
  // with that script. So a host that loses the launcher waits a moment for its own SIGTERM.
  awaiting_sigterm,
  awaiting_sigterm_alone,
  winding_down_alone,     // That SIGTERM has come.
  inspecting,             // The supervisor reads what the ranks have sent, and finds who is dying.
  sampling,               // The evidence is fixed. The verdict may still want the ranks' stacks.
  sampling_before_grace,  // The next order has come, and waits for those stacks.
  sampling_before_kill,
  frozen,  // The root has been told that the evidence is fixed.
  grace,   // As in JobPhase.
  grace_alone,
  killing,  // A rank that is dumping core is spared.
  killing_at_once,
  finishing,    // As in JobPhase.
  cleaning_up,  // No rank is left. What they left behind is removed, once filters have finished.
  cleaning_up_at_once,
  reporting,  // The verdict's stacks have to go up before the summary.
  done,       // Only output may still be on its way.
};

enum class HostEvent : std::uint8_t {
  // Orders, which come down the tree.
  drain,
  let_save,
  freeze,
  terminate,
  kill,
  abandon,
  finish,
  leave,  // It has no row, and only limits the wait for the hosts below.
  hurry,
  go_alone,         // From a host that has lost its parent, to itself and to those below it.
  last = go_alone,  // The codec accepts no later event.
  // What happens on the host itself.
  interrupted,   // A signal that ends the job, by any route.
  got_sigterm,   // From the scheduler, and not only passed on by the root.
  front_killed,  // The process that the login started has been killed.
  inspected,
  sampled,
  idle,
  no_rank_left,
  cleaned_up,
  stacks_sent,
  out_of_time,
};

constexpr HostPhase after(HostPhase phase, HostEvent event) {
  using enum HostPhase;
  using enum HostEvent;
  // clang-format off
  constexpr Move<HostPhase, HostEvent> host_moves[] = {
    // from                  through                 on            to
    {running,                running,                drain,        draining},
    {running,                running,                let_save,     saving},
    {running,                saving,                 interrupted,  winding_down},
    {running,                frozen,                 finish,       finishing},

    {running,                winding_down,           freeze,       inspecting},
    {inspecting,             inspecting,             inspected,    sampling},
    {sampling,               sampling,               sampled,      frozen},
    {sampling,               sampling,               terminate,    sampling_before_grace},
    {sampling,               sampling_before_kill,   kill,         sampling_before_kill},
    {sampling_before_grace,  sampling_before_grace,  sampled,      grace},
    {sampling_before_kill,   sampling_before_kill,   sampled,      killing},
    {running,                inspecting,             terminate,    grace},
    {frozen,                 frozen,                 terminate,    grace},
    {grace,                  grace_alone,            out_of_time,  killing},
    {running,                grace_alone,            kill,         killing},
    {running,                killing,                hurry,        killing_at_once},
    {winding_down,           winding_down_alone,     front_killed, killing_at_once},

    {running,                winding_down,           abandon,      awaiting_sigterm},
    {inspecting,             grace_alone,            abandon,      killing},
    {running,                awaiting_sigterm,       go_alone,     awaiting_sigterm_alone},
    {inspecting,             grace,                  go_alone,     grace_alone},
    {awaiting_sigterm,       awaiting_sigterm,       out_of_time,  killing},
    {awaiting_sigterm_alone, awaiting_sigterm_alone, out_of_time,  grace_alone},
    {awaiting_sigterm,       awaiting_sigterm_alone, got_sigterm,  winding_down_alone},
    {winding_down_alone,     winding_down_alone,     idle,         killing},
    {winding_down_alone,     winding_down_alone,     out_of_time,  killing},
    {grace_alone,            grace_alone,            idle,         killing},

    {killing,                killing,                no_rank_left, cleaning_up},
    {killing_at_once,        killing_at_once,        no_rank_left, cleaning_up_at_once},
    {finishing,              finishing,              no_rank_left, cleaning_up},
    {cleaning_up,            cleaning_up,            hurry,        cleaning_up_at_once},
    {cleaning_up,            cleaning_up_at_once,    cleaned_up,   reporting},
    {reporting,              reporting,              stacks_sent,  done},
  };
  // clang-format on
  return next_phase(host_moves, phase, event);
}

}  // namespace upmi::engine
