// Explains a long wait for the other workers: once, on standard error, after ten seconds.
#pragma once

#include <poll.h>
#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <string>
#include <utility>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "libupmi/base/waiting.hpp"
#include "plugins/torchrun/task.hpp"
#include "plugins/torchrun/worker.hpp"

namespace upmi::plugins::torchrun {

class WaitNotice {
 public:
  explicit WaitNotice(const Worker& worker) : worker_(worker) {}
  WaitNotice(const WaitNotice&) = delete;
  WaitNotice& operator=(const WaitNotice&) = delete;

  ~WaitNotice() {
    const std::lock_guard lock(mutex_);
    is_over_ = true;
    ended_.notify_one();
  }

  // `awaited` completes the words "waiting for".
  void now_waiting_for(std::string awaited) {
    const std::lock_guard lock(mutex_);
    awaited_ = std::move(awaited);
  }

 private:
  static constexpr std::chrono::seconds patience{10};

  void print_when_due() {
    std::unique_lock lock(mutex_);
    if (ended_.wait_for(lock, patience, [&] { return is_over_; })) return;
    if (!is_ready(STDERR_FILENO, POLLOUT, 0)) return;
    write_all(STDERR_FILENO,
              concat("upmi: after ", patience.count(), " s, rank ", worker_.rank, " of ",
                     worker_.size, " is still waiting for ", awaited_,
                     "; if this process should run alone, unset RANK and WORLD_SIZE, or set "
                     "UPMI_METHODS=single\n"));
  }

  const Worker& worker_;
  std::mutex mutex_;
  std::condition_variable ended_;
  bool is_over_ = false;
  std::string awaited_ = "the other workers";
  Task task_{[this] { print_when_due(); }};  // Last, since its thread uses the members above.
};

}  // namespace upmi::plugins::torchrun
