// A thread that takes none of the program's signals, and that its owner waits for.
#pragma once

#include <functional>
#include <future>
#include <memory>
#include <utility>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/waiting.hpp"

namespace upmi::plugins::torchrun {

class Task {
 public:
  // An exception ends the thread, and goes no further.
  explicit Task(std::function<void()> body) {
    auto ended = std::make_shared<std::promise<void>>();
    end_ = ended->get_future();
    run_detached([ended, body = std::move(body)] {
      guarded(nullptr, body);
      ended->set_value();
    });
  }
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  ~Task() { await_end(); }

  void await_end() const { end_.wait(); }

 private:
  std::future<void> end_;
};

}  // namespace upmi::plugins::torchrun
