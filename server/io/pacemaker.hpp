// Keeps a heartbeat going while the loop's thread is blocked, as by a slow file system.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "libupmi/base/duration.hpp"

namespace upmi::io {

class Pacemaker {
 public:
  // `beat` runs on another thread, and only within cover().
  Pacemaker(Duration interval, std::function<void()> beat)
      : beat_(std::move(beat)), thread_([this, interval] { run(interval); }) {}
  Pacemaker(const Pacemaker&) = delete;
  Pacemaker& operator=(const Pacemaker&) = delete;
  ~Pacemaker() {
    set(stopping_, true);
    stop_.notify_one();
    thread_.join();
  }

  void cover(const std::function<void()>& work) {
    set(covering_, true);
    try {
      work();
    } catch (...) {
      set(covering_, false);
      throw;
    }
    set(covering_, false);
  }

 private:
  void set(bool& flag, bool value) {
    const std::lock_guard lock(mutex_);
    flag = value;
  }

  void run(Duration interval) {
    std::unique_lock lock(mutex_);
    while (!stop_.wait_for(lock, interval, [this] { return stopping_; })) {
      if (covering_) beat_();
    }
  }

  std::function<void()> beat_;
  std::mutex mutex_;
  std::condition_variable stop_;
  bool covering_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace upmi::io
