#include "server/look/breakpoint.hpp"

#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

namespace upmi::look {
namespace {

// It switches itself off after one hit, so a loop that runs past it is not slowed.
Descriptor open_counter(int tid, std::uint64_t address) {
  perf_event_attr event{.type = PERF_TYPE_BREAKPOINT, .size = sizeof event};
  event.bp_type = HW_BREAKPOINT_X;
  event.bp_addr = address;
#ifdef __x86_64__
  event.bp_len = sizeof(long);
#else
  event.bp_len = HW_BREAKPOINT_LEN_4;
#endif
  event.sample_period = 1;
  event.disabled = event.exclude_kernel = event.exclude_hv = 1;
  Descriptor counter(
      static_cast<int>(syscall(SYS_perf_event_open, &event, tid, -1, -1, PERF_FLAG_FD_CLOEXEC)));
  if (counter && ioctl(counter.get(), PERF_EVENT_IOC_REFRESH, 1) != 0) counter.reset();
  return counter;
}

}  // namespace

Breakpoint::Breakpoint(const process::ThreadId& thread, const ReturnPoint& point,
                       std::shared_ptr<Tracer> tracer, Deadline deadline)
    : counter_(open_counter(thread.tid, point.address)) {
  if (counter_) return;
  int error = errno;
  // The kernel would undo the program's choice about SIGTRAP in order to deliver it.
  const bool takes_trap = !process::ThreadStatus::of(thread).is_deaf_to(SIGTRAP);
  if (tracer != nullptr && takes_trap) error = tracer->set_breakpoint(point, deadline);
  if (error != 0) throw SystemError("set a hardware breakpoint", error);
  tracer_ = std::move(tracer);
}

Breakpoint::~Breakpoint() {
  if (tracer_ != nullptr) tracer_->clear_breakpoint();
}

bool Breakpoint::may_have_fired() const {
  if (tracer_ != nullptr) return !tracer_->has_breakpoint();
  std::uint64_t hits = 0;
  return read(counter_.get(), &hits, sizeof hits) != sizeof hits || hits > 0;
}

}  // namespace upmi::look
