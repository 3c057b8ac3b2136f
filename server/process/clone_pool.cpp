#include "server/process/clone_pool.hpp"

#include <algorithm>
#include <system_error>

#include "libupmi/base/text.hpp"

namespace upmi::process {

int ClonePool::size_for(int processes) {
  constexpr int worth_a_thread = 8;
  constexpr int most = 8;
  if (processes < 2 * worth_a_thread) return 1;
  return std::min({usable_cpus() + 1, most, processes / worth_a_thread});
}

ClonePool::ClonePool(int size) : cloners_(size) {}

ClonePool::~ClonePool() {
  {
    const std::lock_guard lock(mutex_);
    dismissed_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void ClonePool::start_threads() {
  if (threads_started_) return;
  threads_started_ = true;
  try {
    for (std::size_t i = 1; i < cloners_.size(); ++i) {
      threads_.emplace_back([this, i] { serve(cloners_[i]); });
    }
  } catch (const std::system_error&) {
    return;  // The clones that follow will say what has run out.
  }
}

void ClonePool::run(int count, const Task& task) {
  start_threads();
  std::unique_lock lock(mutex_);
  task_ = &task;
  count_ = count;
  next_ = 0;
  lock.unlock();
  changed_.notify_all();
  work(cloners_.front());
  lock.lock();
  changed_.wait(lock, [&] { return working_ == 0; });
  count_ = 0;
}

void ClonePool::serve(ProcessCloner& cloner) {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return dismissed_ || next_ < count_; });
    if (dismissed_) return;
    ++working_;
    lock.unlock();
    work(cloner);
    lock.lock();
    if (--working_ == 0) changed_.notify_all();
  }
}

void ClonePool::work(ProcessCloner& cloner) {
  for (int index = next_++; index < count_; index = next_++) (*task_)(cloner, index);
  cloner.release_descriptors();
}

}  // namespace upmi::process
