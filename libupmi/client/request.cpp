#include "libupmi/client/request.hpp"

#include <sys/eventfd.h>
#include <unistd.h>

#include <cstdint>
#include <utility>

#include "libupmi/base/failure.hpp"

namespace upmi::client {

// A semaphore with a huge count stays readable, even if an event loop reads from it.
Request::Request()
    : process_(getpid()),
      descriptor_(check(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE),
                        "create a descriptor for the request")) {}

bool Request::test() {
  const auto lock = lock_in_own_process();
  throw_if_failed();
  return is_complete_;
}

void Request::wait() {
  auto lock = lock_in_own_process();
  completed_.wait(lock, [this] { return is_complete_; });
  throw_if_failed();
}

const std::string& Request::value(int rank) {
  if (!test()) throw Failure(UPMI_ESTATE, "the request has not completed; wait for it first");
  if (values_.empty()) throw Failure(UPMI_EINVAL, "the request is a barrier, which has no values");
  if (rank < 0 || std::cmp_greater_equal(rank, values_.size())) {
    throw Failure(UPMI_EINVAL, "there is no rank ", rank, " in a job of ", values_.size());
  }
  return values_[rank];
}

void Request::complete(const upmi_error& error, Values values) noexcept {
  const std::lock_guard lock(mutex_);
  error_ = error;
  values_ = std::move(values);
  is_complete_ = true;
  if (descriptor_) eventfd_write(descriptor_.get(), INT64_MAX);
  completed_.notify_all();
}

void Request::abandon() noexcept {
  // A forked child has no thread that could complete the request, or release a lock.
  std::unique_lock lock(mutex_, std::defer_lock);
  if (getpid() == process_) lock.lock();
  descriptor_.reset();
}

std::unique_lock<std::mutex> Request::lock_in_own_process() {
  if (getpid() == process_) return std::unique_lock(mutex_);
  throw Failure(UPMI_ESTATE, "this request belongs to the process that forked this one");
}

void Request::throw_if_failed() const {
  if (error_.status != UPMI_OK) throw Failure(error_.status, error_.text);
}

}  // namespace upmi::client
