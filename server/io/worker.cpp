#include "server/io/worker.hpp"

#include <condition_variable>
#include <mutex>

namespace upmi::io {

// What the loop and the thread share.
struct Worker::Queue {
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::function<void()>> tasks;
  std::size_t finished = 0;  // Tasks that the loop has yet to hear of.
  bool is_working = false;
  bool is_dismissed = false;

  void serve(const Descriptor& button) {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [this] { return is_dismissed || !tasks.empty(); });
      if (is_dismissed) return;
      std::function<void()> task = std::move(tasks.front());
      tasks.pop_front();
      is_working = true;
      lock.unlock();
      task();
      task = nullptr;
      lock.lock();
      is_working = false;
      ++finished;
      lock.unlock();
      Doorbell::ring(button);
      lock.lock();
    }
  }
};

Worker::~Worker() {
  if (!thread_.joinable()) return;
  std::unique_lock lock(queue_->mutex);
  queue_->is_dismissed = true;
  const bool may_be_stuck = queue_->is_working;
  lock.unlock();
  queue_->changed.notify_one();
  may_be_stuck ? thread_.detach() : thread_.join();
}

void Worker::post(std::function<void()> task, std::function<void()> callback) {
  if (!doorbell_) doorbell_.emplace(loop_, [this] { deliver(); });
  if (!thread_.joinable()) {
    queue_ = std::make_shared<Queue>();
    thread_ =
        std::thread([queue = queue_, button = doorbell_->button()] { queue->serve(*button); });
  }
  callbacks_.push_back(std::move(callback));
  {
    const std::lock_guard lock(queue_->mutex);
    queue_->tasks.push_back(std::move(task));
  }
  queue_->changed.notify_one();
}

void Worker::deliver() {
  std::unique_lock lock(queue_->mutex);
  std::size_t finished = std::exchange(queue_->finished, 0);
  lock.unlock();
  for (; finished > 0; --finished) {
    const std::function<void()> callback = std::move(callbacks_.front());
    callbacks_.pop_front();
    callback();
  }
}

}  // namespace upmi::io
