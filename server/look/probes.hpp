// What CallTimer asks the kernel about a live process.
#pragma once

#include <memory>

#include "server/look/call_timer.hpp"
#include "server/look/process_sampler.hpp"
#include "server/look/surroundings.hpp"

namespace upmi::look {

// Owns nothing, and lasts for one CallTimer::update(), on the thread that samples the process.
class KernelProbes : public CallTimer::Probes {
 public:
  // A breakpoint is a perf event if the kernel allows that. Otherwise it needs `may_trace`, since
  // the thread then stays traced and no debugger can attach.
  KernelProbes(ProcessSampler& sampler, bool may_trace, Instant deadline)
      : sampler_(sampler), pid_(sampler.sample().pid), may_trace_(may_trace), deadline_(deadline) {}

  std::unique_ptr<Breakpoint> set_breakpoint(int tid, const ReturnPoint& point) override;
  CallTimer::Traffic traffic() override;
  void forget_touched_memory() override;
  process::ThreadTimes times_of(int tid) override { return process::ThreadTimes::of({pid_, tid}); }
  bool has_active_child() override { return look::has_active_child(pid_); }

 private:
  ProcessSampler& sampler_;
  int pid_;
  bool may_trace_;
  Instant deadline_;
};

}  // namespace upmi::look
