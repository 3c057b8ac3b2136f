// Makes a thread finish a write that a ptrace stop has cut short.
//
// Without a signal, a blocking write to a pipe or a socket returns only when all is written, and
// programs count on that. The tracer therefore has the thread make further calls for the rest, and
// then gives the first call the sum as its result.
#pragma once

#include <sys/uio.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "server/look/interrupted_calls.hpp"

namespace upmi::look {

// Only the tracer thread may use this, and only while the traced thread is stopped.
class ShortWrite {
 public:
  // `signal` is what the thread has stopped for, or 0. If a short write is found, the caller has to
  // call conclude() on it.
  static std::optional<ShortWrite> find(const SystemCall& call, int signal);

  // Sets the thread up to make the next call when it goes on.
  void prepare_call() const;
  // At the end of that call. Returns whether another is needed.
  bool take_result();
  // Puts the thread back at the end of its own call.
  void conclude() const;

 private:
  void skip(std::uint64_t bytes);

  SystemCall original_;  // Its result grows with each further call.
  std::uint64_t own_mask_ = 0;
  long number_ = 0;  // Of the further calls.
  std::uint64_t flags_ = 0;
  std::vector<iovec> rest_;
};

}  // namespace upmi::look
