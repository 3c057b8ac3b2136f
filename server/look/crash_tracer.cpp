#include "server/look/crash_tracer.hpp"

#include <cerrno>
#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <utility>
#include <variant>

#include "libupmi/base/waiting.hpp"

namespace upmi::look {

// All that the tracer thread shares with the others. It lives until all have let go of it.
class CrashTracer::Mailbox {
 public:
  using Task = std::function<void(TracedThreads&)>;
  using News = std::variant<TracedCrash, Remark>;

  // Null on the tracer thread itself, and while there is no CrashTracer.
  static std::shared_ptr<Mailbox> current() {
    if (is_tracer_thread()) return nullptr;
    const std::lock_guard lock(registry().mutex);
    return registry().mailbox;
  }
  static void set_current(std::shared_ptr<Mailbox> mailbox) {
    const std::lock_guard lock(registry().mutex);
    registry().mailbox = std::move(mailbox);
  }

  // Returns false if the tracer thread takes no more tasks.
  bool post(Task task) {
    const std::lock_guard lock(mutex_);
    if (is_closed_) return false;
    tasks_.push_back(std::move(task));
    changed_.notify_all();
    return true;
  }

  // Runs the task, if there is a tracer thread, and waits for it.
  static void call(const Task& task) {
    const std::shared_ptr<Mailbox> mailbox = current();
    if (!mailbox) return;
    auto packaged = std::make_shared<std::packaged_task<void(TracedThreads&)>>(std::cref(task));
    const std::future<void> done = packaged->get_future();
    if (mailbox->post([own = std::move(packaged)](TracedThreads& threads) { (*own)(threads); }))
      done.wait();
  }

  // The tracer thread finishes the tasks that it has. It can be stuck on a process's mmap lock.
  void close() {
    constexpr std::chrono::seconds patience{2};
    std::unique_lock lock(mutex_);
    is_closed_ = true;
    changed_.notify_all();
    changed_.wait_for(lock, patience, [&] { return has_ended_; });
  }

  std::deque<News> take_news() {
    const std::lock_guard lock(mutex_);
    return std::exchange(news_, {});
  }

  // The body of the tracer thread.
  void serve(Duration longest_hold, const Descriptor& doorbell) {
    is_tracer_thread() = true;
    const auto tell = [&](const auto& news) {
      const std::lock_guard lock(mutex_);
      news_.emplace_back(news);
      io::Doorbell::ring(doorbell);
    };
    try {
      TracedThreads threads(longest_hold, {tell, tell});
      while (const std::optional<Task> task = await_task(threads.deadline())) {
        if (*task) (*task)(threads);
        threads.end_overdue_holds();
      }
      threads.prepare_to_detach();
    } catch (const std::exception&) {
      is_tracer_thread() = false;  // Out of memory. The job goes on untraced.
    }
    const std::lock_guard lock(mutex_);
    is_closed_ = has_ended_ = true;
    tasks_.clear();
    changed_.notify_all();
  }

 private:
  struct Registry {
    std::mutex mutex;
    std::shared_ptr<Mailbox> mailbox;
  };

  // It is never destroyed, since the threads that ask for it may outlive main().
  static Registry& registry() {
    static auto* const only = new Registry;
    return *only;
  }
  static bool& is_tracer_thread() {
    thread_local bool is_tracer = false;
    return is_tracer;
  }

  // Returns an empty task at the deadline, and nullopt once no more can come.
  std::optional<Task> await_task(std::optional<Instant> deadline) {
    std::unique_lock lock(mutex_);
    const auto has_news = [&] { return is_closed_ || !tasks_.empty(); };
    if (!deadline) {
      changed_.wait(lock, has_news);
    } else if (!changed_.wait_until(lock, *deadline, has_news)) {
      return Task();
    }
    if (tasks_.empty()) return std::nullopt;
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    return task;
  }

  std::mutex mutex_;  // For all that follows.
  std::condition_variable changed_;
  std::deque<Task> tasks_;
  std::deque<News> news_;
  bool is_closed_ = false;
  bool has_ended_ = false;
};

CrashTracer::CrashTracer(io::Loop& loop, Duration longest_hold, TracedThreads::Hooks hooks)
    : hooks_(std::move(hooks)),
      doorbell_(loop, [this] { deliver(); }),
      mailbox_(std::make_shared<Mailbox>()) {
  run_detached([mailbox = mailbox_, longest_hold, button = doorbell_.button()] {
    mailbox->serve(longest_hold, *button);
  });
  Mailbox::set_current(mailbox_);
}

CrashTracer::~CrashTracer() {
  Mailbox::set_current(nullptr);
  mailbox_->close();
}

void CrashTracer::deliver() {
  for (const Mailbox::News& news : mailbox_->take_news()) {
    if (const auto* crash = std::get_if<TracedCrash>(&news)) {
      hooks_.crashed(*crash);
    } else {
      hooks_.fell_short(std::get<Remark>(news));
    }
  }
}

void CrashTracer::release(int pid) {
  mailbox_->post([pid](TracedThreads& threads) { threads.release(pid); });
}

void CrashTracer::attach(int pid) {
  Mailbox::call([pid](TracedThreads& threads) { threads.attach(pid); });
}

void CrashTracer::notice_stop(int tid) {
  if (const auto mailbox = Mailbox::current())
    mailbox->post([tid](TracedThreads& threads) { threads.serve_stop(tid); });
}

void CrashTracer::notice_exit(int tid) {
  if (const auto mailbox = Mailbox::current())
    mailbox->post([tid](TracedThreads& threads) { threads.forget(tid); });
}

bool CrashTracer::is_stopped_by_signal(int tid) {
  bool is_stopped = false;
  Mailbox::call([&](TracedThreads& threads) { is_stopped = threads.is_stopped_by_signal(tid); });
  return is_stopped;
}

long PtraceCall::make_shared() const {
  std::optional<long> result;
  int error = errno;
  try {
    CrashTracer::Mailbox::call([&](TracedThreads& threads) {
      errno = error;
      result = threads.serve_borrower(*this);
      error = errno;
    });
  } catch (const std::exception&) {
    result.reset();  // Out of memory. The kernel refuses the direct call if the thread is traced.
  }
  errno = error;
  return result ? *result : make_directly();
}

}  // namespace upmi::look
