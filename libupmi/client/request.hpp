// The outcome of a collective that runs in the background.
#pragma once

#include <sys/types.h>
#include <upmi/upmi.h>

#include <condition_variable>
#include <mutex>
#include <string>
#include <vector>

#include "libupmi/base/system.hpp"

namespace upmi::client {

// The program and the RequestQueue share a Request. Any thread may call it.
class Request {
 public:
  using Values = std::vector<std::string>;  // One for each rank of an allgather, or none.

  Request();

  // An eventfd that is readable from completion on.
  int descriptor() const { return descriptor_.get(); }

  // These throw the collective's Failure once it has completed with one.
  bool test();
  void wait();
  const std::string& value(int rank);

  void complete(const upmi_error& error, Values values) noexcept;

  // The program has no further interest. Closes the descriptor now, while the program expects it.
  void abandon() noexcept;

 private:
  std::unique_lock<std::mutex> lock_in_own_process();
  void throw_if_failed() const;

  const pid_t process_;
  std::mutex mutex_;
  std::condition_variable completed_;
  Descriptor descriptor_;
  bool is_complete_ = false;
  upmi_error error_{};
  Values values_;
};

}  // namespace upmi::client
