// Captures a running thread without stopping it, which no program can notice.
#pragma once

#include <cstddef>
#include <optional>

#include "libupmi/base/system.hpp"
#include "server/look/messages.hpp"

namespace upmi::look {

// A timer interrupt has the kernel copy the thread's registers and stack into a buffer of ours.
class PerfSample {
 public:
  // Throws SystemError.
  explicit PerfSample(int tid);
  PerfSample(const PerfSample&) = delete;
  PerfSample& operator=(const PerfSample&) = delete;
  ~PerfSample();

  // Nothing until the thread has run for a moment outside the kernel.
  std::optional<Capture> take() const;

 private:
  Descriptor event_;
  void* buffer_ = nullptr;
};

}  // namespace upmi::look
