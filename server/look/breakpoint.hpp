// Tells whether a thread has returned from a call.
//
// Equal stacks prove nothing, since a healthy loop of collectives has them too.
#pragma once

#include "libupmi/base/system.hpp"
#include "server/look/tracer.hpp"
#include "server/process/threads.hpp"

namespace upmi::look {

class Breakpoint {
 public:
  // It is a counter of the kernel's if that is allowed. Otherwise it takes the `tracer`, unless
  // that is null. Throws SystemError.
  Breakpoint(const process::ThreadId& thread, const ReturnPoint& point,
             std::shared_ptr<Tracer> tracer, Deadline deadline);
  Breakpoint(const Breakpoint&) = delete;
  Breakpoint& operator=(const Breakpoint&) = delete;
  ~Breakpoint();

  // False only if the thread has certainly not returned.
  bool may_have_fired() const;

 private:
  Descriptor counter_;
  std::shared_ptr<Tracer> tracer_;
};

}  // namespace upmi::look
