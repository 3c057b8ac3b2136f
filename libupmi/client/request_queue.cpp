#include "libupmi/client/request_queue.hpp"

#include <utility>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/waiting.hpp"

namespace upmi::client {

void RequestQueue::add(std::shared_ptr<Request> request, Work work) {
  const std::lock_guard lock(mutex_);
  // The thread comes first: if it cannot start, nothing is queued.
  if (!is_running_) run_detached([queue = shared_from_this()] { queue->run(); });
  is_running_ = true;
  entries_.push_back({std::move(request), std::move(work)});
}

void RequestQueue::run() noexcept {
  std::unique_lock lock(mutex_);
  while (!entries_.empty()) {
    Entry entry = std::move(entries_.front());
    entries_.pop_front();
    lock.unlock();
    upmi_error error{};
    Request::Values values;
    guarded(&error, [&] { values = entry.work(); });
    entry.work = nullptr;
    entry.request->complete(error, std::move(values));
    lock.lock();
  }
  is_running_ = false;
  stopped_.notify_all();
}

void RequestQueue::await_thread() {
  const Uncancellable uncancellable;
  std::unique_lock lock(mutex_);
  stopped_.wait(lock, [this] { return !is_running_; });
}

}  // namespace upmi::client
