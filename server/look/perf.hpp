// Observes a running thread through perf events, which no program can notice.
//
// No event keeps a descriptor, since the job may need them all: the mapping of its buffer keeps an
// event alive. The buffers count as locked memory, and a lack of that is ENOMEM.
#pragma once

#include <linux/perf_event.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "server/look/messages.hpp"

namespace upmi::look {

// Owns an event that fires once, outside the kernel, and the buffer for its record. Any thread may
// use it. Making one throws SystemError.
class PerfEvent {
 public:
  // Fires when the thread executes the instruction at `address`.
  static PerfEvent on_first_pass(int tid, std::uint64_t address);

  PerfEvent(int tid, perf_event_attr attributes, std::size_t ring_size);
  PerfEvent(const PerfEvent&) = delete;
  PerfEvent& operator=(const PerfEvent&) = delete;
  ~PerfEvent();

  // Empty until the event has fired.
  std::string_view records() const;

 private:
  std::size_t ring_size_;
  void* buffer_ = nullptr;  // A page of the kernel's counters, and then the ring.
};

// A timer interrupt has the kernel copy the thread's registers and stack into a buffer of ours.
class PerfSample {
 public:
  // Throws SystemError.
  explicit PerfSample(int tid);

  // Returns nullopt until the thread has run for a moment outside the kernel.
  std::optional<Capture> take() const;

 private:
  PerfEvent event_;
};

}  // namespace upmi::look
