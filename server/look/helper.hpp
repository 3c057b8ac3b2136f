// upmi-stacks as the supervisor sees it. libdw runs in that process, so that it is loaded only when
// it is needed, and so that a damaged file cannot bring the job down.
#pragma once

#include <atomic>
#include <optional>

#include "server/io/channel.hpp"
#include "server/look/messages.hpp"
#include "server/look/tracer.hpp"

namespace upmi::look {

// It starts on demand, and ends when its socket closes or the thread that started it ends.
class Helper {
 public:
  // Any other thread may read `pid`.
  explicit Helper(std::atomic<int>& pid) : pid_(pid) {}

  // Why there can be no stacks, if that is so.
  static std::optional<std::string> why_missing();

  // Both block, and throw std::runtime_error.
  void tell(const Request& request, Deadline deadline, int attached = -1);
  template <class Question>
  typename Question::Answer ask(Question question, Deadline deadline) {
    tell(std::move(question), deadline);
    auto answer = decode<typename Question::Answer>(receive(deadline));
    if (!answer) fail(deadline);
    return std::move(*answer);
  }

  // Between two conversations. One that has been killed meanwhile is then started again.
  void check_on_it();
  void stop() { socket_.reset(); }

 private:
  void start();
  std::string receive(Deadline deadline);
  [[noreturn]] void fail(Deadline deadline);

  std::atomic<int>& pid_;
  Descriptor socket_;
};

}  // namespace upmi::look
