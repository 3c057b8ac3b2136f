#include "server/look/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

#include "server/process/descriptor_limit.hpp"

namespace upmi::look {
namespace {

// Each thread has one file of /proc open at a time. Together they take an eighth of what the job
// can spare, or else a few of the descriptors that every supervisor reserves for itself.
std::size_t affordable_threads() {
  return std::clamp<std::int64_t>(process::spare_descriptors() / 8, 8, 256);
}

// Where ranks spin, each thread gets only its share of a CPU. So each piece of work has a thread,
// and the threads start each other.
struct Batch : std::enable_shared_from_this<Batch> {
  bool start_thread(std::size_t number) try {
    if (number >= std::min(done.size(), most_threads)) return false;
    std::thread([self = shared_from_this(), number] {
      for (const std::size_t child : {1, 2, 3, 4}) self->start_thread(4 * number + child);
      self->serve();
    }).detach();
    return true;
  } catch (const std::exception&) {
    return false;  // The other threads do its work.
  }

  void serve() {
    for (std::size_t index = next++; index < done.size(); index = next++) {
      const bool succeeded = attempt(index);
      const std::lock_guard lock(mutex);
      done[index] = succeeded;
      if (++finished == done.size()) all_finished.notify_one();
    }
  }

  bool attempt(std::size_t index) const try {
    work(index);
    return true;
  } catch (const std::exception&) {
    return false;
  }

  const std::size_t most_threads = affordable_threads();
  std::function<void(std::size_t)> work;
  std::atomic<std::size_t> next = 0;
  std::mutex mutex;
  std::condition_variable all_finished;
  std::size_t finished = 0;
  std::vector<bool> done;
};

}  // namespace

std::vector<bool> run_in_parallel(std::size_t count, std::function<void(std::size_t)> work,
                                  Instant deadline) {
  const auto batch = std::make_shared<Batch>();
  batch->work = std::move(work);
  batch->done.resize(count);
  if (!batch->start_thread(0)) return batch->done;
  std::unique_lock lock(batch->mutex);
  batch->all_finished.wait_until(lock, deadline, [&] { return batch->finished == count; });
  batch->next = count;
  return batch->done;
}

}  // namespace upmi::look
