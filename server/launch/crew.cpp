#include "server/launch/crew.hpp"

#include <algorithm>
#include <system_error>

#include "libupmi/base/text.hpp"

namespace upmi::launch {

int Crew::size_for(int processes) {
  constexpr int worth_a_thread = 8;
  constexpr int most = 8;
  if (processes < 2 * worth_a_thread) return 1;
  return std::min({usable_cpus() + 1, most, processes / worth_a_thread});
}

Crew::Crew(int size) : spawners_(size) {}

Crew::~Crew() {
  {
    const std::lock_guard lock(mutex_);
    dismissed_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Crew::start_threads() {
  if (std::exchange(threads_started_, true)) return;
  try {
    for (std::size_t i = 1; i < spawners_.size(); ++i) {
      threads_.emplace_back([this, i] { serve(spawners_[i]); });
    }
  } catch (const std::system_error&) {
    return;  // The spawns that follow will say what has run out.
  }
}

void Crew::run(int count, const Task& task) {
  start_threads();
  std::unique_lock lock(mutex_);
  task_ = &task;
  count_ = count;
  next_ = 0;
  lock.unlock();
  changed_.notify_all();
  work(spawners_.front());
  lock.lock();
  changed_.wait(lock, [&] { return working_ == 0; });
  count_ = 0;
}

void Crew::serve(Spawner& spawner) {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return dismissed_ || next_ < count_; });
    if (dismissed_) return;
    ++working_;
    lock.unlock();
    work(spawner);
    lock.lock();
    if (--working_ == 0) changed_.notify_all();
  }
}

void Crew::work(Spawner& spawner) {
  for (int index = next_++; index < count_; index = next_++) (*task_)(spawner, index);
  spawner.release_descriptors();
}

}  // namespace upmi::launch
