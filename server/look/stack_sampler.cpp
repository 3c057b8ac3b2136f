#include "server/look/stack_sampler.hpp"

#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <variant>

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
class StackSampler::Queues {
 public:
  using Order = std::variant<engine::SampleStacks, engine::FindLines>;
  using Result = std::variant<engine::StackReport, engine::FindLines>;

  // The loop calls these three.
  void post(Order order) {
    const std::lock_guard lock(mutex_);
    orders_.emplace_back(std::move(order), now());
    changed_.notify_one();
  }
  std::deque<Result> take_results() {
    const std::lock_guard lock(mutex_);
    return std::exchange(results_, {});
  }
  void close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    changed_.notify_one();
  }

  // The body of the sampler thread.
  void serve(const std::string& host_name, const Descriptor& doorbell) try {
    constexpr std::chrono::seconds idle_time{30};
    ask_for_short_time_slices();
    HostSampler sampler(host_name, unwinder_pid);
    while (true) {
      std::unique_lock lock(mutex_);
      while (!changed_.wait_for(lock, idle_time, [&] { return closed_ || !orders_.empty(); })) {
        sampler.stop_unwinder();
      }
      if (closed_) return;
      const std::pair<Order, Instant> next = std::move(orders_.front());
      orders_.pop_front();
      lock.unlock();
      Result result = std::visit(
          [&](const auto& order) -> Result { return sampler.carry_out(order, next.second); },
          next.first);
      lock.lock();
      results_.push_back(std::move(result));
      lock.unlock();
      io::Doorbell::ring(doorbell);
      sampler.resume_ranks();
    }
  } catch (const std::exception&) {
    return;  // There is no memory even for an empty report. The engine gives up at its deadline.
  }

  std::atomic<int> unwinder_pid = 0;

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::pair<Order, Instant>> orders_;  // Each with the time when it was posted.
  std::deque<Result> results_;
  bool closed_ = false;
};

StackSampler::StackSampler(io::Loop& loop, std::string host_name, Hooks hooks)
    : hooks_(std::move(hooks)),
      doorbell_(loop, [this] { deliver(); }),
      queues_(std::make_shared<Queues>()) {
  run_detached([queues = queues_, host = std::move(host_name), button = doorbell_.button()] {
    queues->serve(host, *button);
  });
}

StackSampler::~StackSampler() { queues_->close(); }

void StackSampler::carry_out(engine::SampleStacks order) { queues_->post(std::move(order)); }

void StackSampler::carry_out(engine::FindLines order) { queues_->post(std::move(order)); }

int StackSampler::unwinder_pid() const { return queues_->unwinder_pid; }

void StackSampler::notice_stop(int tid) { Tracer::notice_stop(tid); }

void StackSampler::deliver() {
  for (Queues::Result& result : queues_->take_results()) {
    if (auto* lines = std::get_if<engine::FindLines>(&result)) {
      hooks_.lines_found(lines->serial, std::move(lines->where));
    } else {
      hooks_.sampled(std::move(std::get<engine::StackReport>(result)));
    }
  }
}

}  // namespace upmi::look
