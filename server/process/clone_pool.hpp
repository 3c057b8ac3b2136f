// Threads that clone side by side. A clone mostly waits for the child's exec, so one thread
// leaves cores idle.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "server/process/cloner.hpp"

namespace upmi::process {

// The threads stay until the pool is destroyed, since their children die with them.
class ClonePool {
 public:
  using Task = std::function<void(ProcessCloner&, int index)>;

  static int size_for(int processes);

  // The calling thread is one of `size`. If the system refuses threads, there are fewer.
  explicit ClonePool(int size);
  ClonePool(const ClonePool&) = delete;
  ClonePool& operator=(const ClonePool&) = delete;
  ~ClonePool();

  // Runs `task`, which must not throw, for each index below `count`, and waits for all.
  void run(int count, const Task& task);

 private:
  void start_threads();
  void serve(ProcessCloner& cloner);
  void work(ProcessCloner& cloner);

  std::vector<ProcessCloner> cloners_;
  std::vector<std::thread> threads_;
  bool threads_started_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  const Task* task_ = nullptr;
  int count_ = 0;
  std::atomic<int> next_ = 0;
  int working_ = 0;
  bool dismissed_ = false;
};

}  // namespace upmi::process
