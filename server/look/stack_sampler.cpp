#include "server/look/stack_sampler.hpp"

#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "libupmi/base/waiting.hpp"
#include "server/look/host_sampler.hpp"
#include "server/look/tracer.hpp"

namespace upmi::look {
namespace {

// A sample is many short steps, and each would wait for all spinning ranks to have had the CPU.
// Since Linux 6.12 a thread that asks for shorter slices gets them sooner. New threads inherit
// that.
void ask_for_short_time_slices() {
  struct {
    std::uint32_t size = sizeof *this;
    std::uint32_t policy = SCHED_OTHER;
    std::uint64_t flags = 0;
    std::int32_t nice = getpriority(PRIO_PROCESS, 0);
    std::uint32_t priority = 0;
    std::uint64_t nanoseconds = 100'000;
    std::uint64_t unused[2] = {};
  } attributes;
  const int policy = sched_getscheduler(0);
  if (policy == SCHED_OTHER || policy == SCHED_BATCH) syscall(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace

// All that the loop and the sampler thread share. It lives until both have let go of it.
struct StackSampler::Queues {
  using Result = std::variant<engine::StackReport, engine::FindLines>;

  // The body of the sampler thread.
  void serve(const std::string& host_name, const Descriptor& doorbell) try {
    constexpr std::chrono::seconds idle_time{30};
    ask_for_short_time_slices();
    HostSampler sampler(host_name, unwinder_pid);
    while (true) {
      std::unique_lock lock(mutex);
      while (!changed.wait_for(lock, idle_time, [&] { return closed || !orders.empty(); })) {
        sampler.stop_unwinder();
      }
      if (closed) return;
      const std::pair<Order, Instant> next = std::move(orders.front());
      orders.pop_front();
      lock.unlock();
      Result result = std::visit(
          [&](const auto& order) -> Result { return sampler.carry_out(order, next.second); },
          next.first);
      lock.lock();
      results.push_back(std::move(result));
      lock.unlock();
      io::Doorbell::ring(doorbell);
      sampler.resume_ranks();
    }
  } catch (const std::exception&) {
    return;  // There is no memory even for an empty report. The engine gives up at its deadline.
  }

  std::atomic<int> unwinder_pid = 0;
  std::mutex mutex;  // For all that follows.
  std::condition_variable changed;
  std::deque<std::pair<Order, Instant>> orders;  // Each with the time when it was posted.
  std::deque<Result> results;
  bool closed = false;
};

StackSampler::StackSampler(io::Loop& loop, std::string host_name, Hooks hooks)
    : hooks_(std::move(hooks)),
      doorbell_(loop, [this] { deliver(); }),
      queues_(std::make_shared<Queues>()) {
  run_detached([queues = queues_, host = std::move(host_name), button = doorbell_.button()] {
    queues->serve(host, *button);
  });
}

StackSampler::~StackSampler() {
  const std::lock_guard lock(queues_->mutex);
  queues_->closed = true;
  queues_->changed.notify_one();
}

void StackSampler::carry_out(Order order) {
  const std::lock_guard lock(queues_->mutex);
  queues_->orders.emplace_back(std::move(order), now());
  queues_->changed.notify_one();
}

int StackSampler::unwinder_pid() const { return queues_->unwinder_pid; }

void StackSampler::notice_stop(int tid) { Tracer::notice_stop(tid); }

void StackSampler::deliver() {
  std::unique_lock lock(queues_->mutex);
  std::deque<Queues::Result> results = std::exchange(queues_->results, {});
  lock.unlock();
  for (Queues::Result& result : results) {
    if (auto* lines = std::get_if<engine::FindLines>(&result)) {
      hooks_.lines_found(lines->serial, std::move(lines->where));
    } else {
      hooks_.sampled(std::move(std::get<engine::StackReport>(result)));
    }
  }
}

}  // namespace upmi::look
