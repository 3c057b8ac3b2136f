// A thread for calls that can block, such as any call on a file system that may hang.
#pragma once

#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <thread>

#include "server/io/loop.hpp"

namespace upmi::io {

// Owns one thread, from the first run() until the worker is destroyed. Use the worker on the loop's
// thread only.
//
// A call that is blocked cannot be cancelled. So the destructor abandons a thread that is still at
// work, and each task must own everything that it touches.
class Worker {
 public:
  explicit Worker(Loop& loop) : loop_(loop) {}
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  // Runs `task` on the thread, after all earlier tasks. The loop then calls `on_done` with a future
  // that holds the task's result or exception. Throws std::runtime_error if the system has no
  // thread or descriptor to spare.
  template <class Task, class OnDone>
  void run(Task task, OnDone on_done) {
    const auto packaged = std::make_shared<std::packaged_task<decltype(task())()>>(std::move(task));
    post([packaged] { (*packaged)(); },
         [packaged, callback = std::move(on_done)] { callback(packaged->get_future()); });
  }

  // Whether any `on_done` has yet to be called.
  bool is_busy() const { return !callbacks_.empty(); }

 private:
  struct Queue;

  void post(std::function<void()> task, std::function<void()> callback);
  void deliver();

  Loop& loop_;
  std::optional<Doorbell> doorbell_;
  std::shared_ptr<Queue> queue_;
  std::deque<std::function<void()>> callbacks_;
  std::thread thread_;
};

}  // namespace upmi::io
