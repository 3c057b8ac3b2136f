// Keeps a heartbeat going on a thread of its own, whatever holds up the loop.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "libupmi/base/duration.hpp"

namespace upmi::io {

class Pacemaker {
 public:
  Pacemaker(Duration interval, std::function<void()> beat)
      : beat_(std::move(beat)), thread_([this, interval] { run(interval); }) {}
  Pacemaker(const Pacemaker&) = delete;
  Pacemaker& operator=(const Pacemaker&) = delete;
  ~Pacemaker() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    stop_.notify_one();
    thread_.join();
  }

 private:
  void run(Duration interval) {
    std::unique_lock lock(mutex_);
    while (!stop_.wait_for(lock, interval, [this] { return stopping_; })) beat_();
  }

  std::function<void()> beat_;
  std::mutex mutex_;
  std::condition_variable stop_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace upmi::io
