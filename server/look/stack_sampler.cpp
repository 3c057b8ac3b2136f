#include "server/look/stack_sampler.hpp"

#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "server/engine/limits.hpp"
#include "server/look/examiner.hpp"

namespace upmi::look {
namespace {

// A look is many short steps, and each would wait for all spinning ranks to have had their turns.
// Since Linux 6.12 a thread that asks for shorter turns gets them sooner. Its threads inherit that.
void ask_for_short_turns() {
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

// What the loop and the thread share.
struct StackSampler::Desk {
  using Order = std::variant<engine::SampleStacks, engine::FindLines>;
  using Result = std::variant<engine::StackReport, engine::FindLines>;

  void post(Order order) {
    const std::lock_guard lock(mutex);
    orders.emplace_back(std::move(order), now());
    changed.notify_one();
  }

  static Result carry_out(const Order& order, Deadline asked_at, Examiner& examiner,
                          const std::string& host_name) {
    const auto* lines = std::get_if<engine::FindLines>(&order);
    try {
      const auto* look = std::get_if<engine::SampleStacks>(&order);
      // It has queued for so long that the engine has given up on it.
      if (look != nullptr && now() > asked_at + engine::limits::sampling)
        return look->unanswered(host_name);
      if (look != nullptr) return examiner.look(*look);
      return engine::FindLines{lines->serial, examiner.locate(lines->where, asked_at)};
    } catch (const std::exception&) {
      examiner.rest();
      if (lines == nullptr) return std::get<engine::SampleStacks>(order).unanswered(host_name);
      return *lines;
    }
  }

  void serve(const std::string& host_name) {
    constexpr std::chrono::seconds idle_time{30};
    ask_for_short_turns();
    Examiner examiner(host_name, helper_pid);
    std::unique_lock lock(mutex);
    while (!closed) {
      if (!changed.wait_for(lock, idle_time, [&] { return closed || !orders.empty(); })) {
        examiner.rest();
      }
      if (closed || orders.empty()) continue;
      auto [order, asked_at] = std::move(orders.front());
      orders.pop_front();
      lock.unlock();
      Result result = carry_out(order, asked_at, examiner, host_name);
      lock.lock();
      results.push_back(std::move(result));
      lock.unlock();
      io::Doorbell::ring(*button);
      examiner.let_go();
      lock.lock();
    }
    lock.unlock();
  }

  std::shared_ptr<const Descriptor> button;
  std::atomic<int> helper_pid = 0;
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::pair<Order, Deadline>> orders;
  std::deque<Result> results;
  bool closed = false;
};

StackSampler::StackSampler(io::Loop& loop, std::string host_name, Hooks hooks)
    : hooks_(std::move(hooks)),
      doorbell_(loop, [this] { deliver(); }),
      desk_(std::make_shared<Desk>()) {
  desk_->button = doorbell_.button();
  std::thread([desk = desk_, host = std::move(host_name)] { desk->serve(host); }).detach();
}

StackSampler::~StackSampler() {
  const std::lock_guard lock(desk_->mutex);
  desk_->closed = true;
  desk_->changed.notify_one();
}

void StackSampler::carry_out(engine::SampleStacks order) { desk_->post(std::move(order)); }

void StackSampler::carry_out(engine::FindLines order) { desk_->post(std::move(order)); }

int StackSampler::helper_pid() const { return desk_->helper_pid; }

void StackSampler::deliver() {
  std::unique_lock lock(desk_->mutex);
  std::deque<Desk::Result> results = std::exchange(desk_->results, {});
  lock.unlock();
  for (Desk::Result& result : results) {
    if (auto* lines = std::get_if<engine::FindLines>(&result)) {
      hooks_.located(lines->serial, std::move(lines->where));
    } else {
      hooks_.looked(std::move(std::get<engine::StackReport>(result)));
    }
  }
}

}  // namespace upmi::look
