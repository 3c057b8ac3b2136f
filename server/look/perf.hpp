// Observes a running thread through perf events, which no program can notice.
//
// Each event is a descriptor. None is opened when the supervisor has few left: the error is EMFILE.
#pragma once

#include <cstdint>
#include <optional>

#include "libupmi/base/system.hpp"
#include "server/look/messages.hpp"

namespace upmi::look {

// A counter that reads 1 once the thread has executed the instruction at `address`, and 0 until
// then. Throws SystemError.
Descriptor count_first_pass(int tid, std::uint64_t address);

// A timer interrupt has the kernel copy the thread's registers and stack into a buffer of ours.
class PerfSample {
 public:
  // Throws SystemError.
  explicit PerfSample(int tid);
  PerfSample(const PerfSample&) = delete;
  PerfSample& operator=(const PerfSample&) = delete;
  ~PerfSample();

  // Returns nullopt until the thread has run for a moment outside the kernel.
  std::optional<Capture> take() const;

 private:
  Descriptor event_;
  void* buffer_ = nullptr;
};

}  // namespace upmi::look
