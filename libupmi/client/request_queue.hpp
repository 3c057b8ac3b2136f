// Runs one client's non-blocking collectives, in the order in which they were started.
//
// Most launchers' libraries only have calls that block. So a thread makes the same calls as a
// blocking collective does, which works under every method and asks nothing of plugins. The thread
// exists only while there are requests.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "libupmi/client/request.hpp"

namespace upmi::client {

// The Session and the thread share the queue. Any thread may call it.
class RequestQueue : public std::enable_shared_from_this<RequestQueue> {
 public:
  using Work = std::function<Request::Values()>;

  // Completes `request` with what `work` returns or throws. `work` is destroyed before that, so a
  // program that has seen the completion shares nothing of its client with the thread.
  void add(std::shared_ptr<Request> request, Work work);

  // Waits until no request is left.
  void drain() {
    if (is_running_) await_thread();
  }

 private:
  struct Entry {
    std::shared_ptr<Request> request;
    Work work;
  };

  void run() noexcept;
  void await_thread();

  std::mutex mutex_;
  std::condition_variable stopped_;
  std::deque<Entry> entries_;
  std::atomic<bool> is_running_ = false;  // Changes under the mutex. A get reads it without.
};

}  // namespace upmi::client
