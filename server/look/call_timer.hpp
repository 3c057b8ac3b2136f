// Proves, look after look, for how long one rank has stayed in its calls and done nothing else.
//
// The first look puts a breakpoint on the call's return address. The second finds the thread in
// that call and the breakpoint untouched, and only from then on does time count. Any doubt starts
// it all over.
#pragma once

#include <map>
#include <memory>

#include "server/engine/actions.hpp"
#include "server/look/breakpoint.hpp"
#include "server/look/calls.hpp"
#include "server/look/sampler.hpp"

namespace upmi::look {

class CallTimer {
 public:
  struct Occasion {
    engine::StackQuery::Timing timing;
    RankId rank;
    std::string host;
    bool in_barrier = false;
    bool may_stay_attached = true;  // No debugger can attach meanwhile.
    Deadline deadline;
    bool passive = false;  // As in Look.
  };

  // After the threads' stacks are known.
  engine::CallTimes update(Sampler& sampler, const Occasion& occasion);

 private:
  struct Timed {
    ReturnPoint return_to;
    std::unique_ptr<Breakpoint> breakpoint;
    std::optional<Duration> age;  // Once it is confirmed.
    process::ThreadTimes when_stillness_began;
  };

  // Returns whether the thread has not moved on since the last look.
  bool follow(Sampler& sampler, const Thread& thread, const Call& call, const Occasion& occasion,
              Duration step, engine::CallTimes& calls);
  bool sleeps_on(const Sampler& sampler, const Thread& thread, engine::CallTimes& calls) const;
  // These three throw SystemError if the kernel does not tell.
  bool moves_data(int pid);
  bool has_had_its_turns(const Sampler& sampler) const;
  void note_times(const Sampler& sampler);

  std::optional<Deadline> last_look_;
  std::map<int, Timed> calls_;           // By thread.
  std::map<int, std::uint64_t> sleeps_;  // Of each thread, at the last look.
  Duration still_for_{};

  struct Traffic {
    std::uint64_t cleared = 0;  // The memory that counted as used just after it was reset.
    std::uint64_t bytes = 0;
  };
  std::optional<Traffic> traffic_;
};

}  // namespace upmi::look
