#include "server/io/loop.hpp"

#include <sys/eventfd.h>

#include <algorithm>

namespace upmi::io {

Loop::Loop() {
  if (const int error = uv_loop_init(&loop_)) throw SystemError("start the event loop", -error);
}

Loop::~Loop() {
  uv_run(&loop_, UV_RUN_NOWAIT);  // Frees the handles that were closed last.
  uv_loop_close(&loop_);
}

std::unique_ptr<Alarm> Loop::make_alarm(std::function<void()> on_expiry) {
  return std::make_unique<Timer>(*this, std::move(on_expiry));
}

void Loop::run_until(const std::function<bool()>& done) {
  struct Watch {
    Loop* loop;
    const std::function<bool()>* done;
  } watch{this, &done};
  // A timer may finish the work just before the loop would sleep, so ask at that point too.
  auto before_sleep = std::make_unique<uv_prepare_t>();
  uv_prepare_init(&loop_, before_sleep.get());
  before_sleep->data = &watch;
  uv_prepare_start(before_sleep.get(), [](uv_prepare_t* handle) noexcept {
    const auto* self = static_cast<Watch*>(handle->data);
    self->loop->call([self] {
      if ((*self->done)()) uv_stop(self->loop->get());
    });
  });
  uv_run(&loop_, UV_RUN_DEFAULT);
  uv_close(reinterpret_cast<uv_handle_t*>(before_sleep.release()),
           [](uv_handle_t* closed) { delete reinterpret_cast<uv_prepare_t*>(closed); });
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void Loop::call(const std::function<void()>& callback) noexcept {
  if (failure_) return;
  try {
    callback();
  } catch (...) {
    failure_ = std::current_exception();
    uv_stop(&loop_);
  }
}

Duration monotonic_now() {
  return std::chrono::duration_cast<Duration>(std::chrono::steady_clock::now().time_since_epoch());
}

Timer::Timer(Loop& loop, std::function<void()> on_expiry)
    : Handle(loop, std::move(on_expiry),
             [&](uv_timer_t* timer) { return uv_timer_init(loop.get(), timer); }) {}

void Timer::start(Duration delay) {
  uv_update_time(raw()->loop);
  const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(delay).count();
  uv_timer_start(raw(), fire, std::max<std::int64_t>(milliseconds, 1), 0);
}

IdleTask::IdleTask(Loop& loop, std::function<void()> step)
    : Handle(loop, std::move(step),
             [&](uv_idle_t* idle) { return uv_idle_init(loop.get(), idle); }) {}

Poll::Poll(Loop& loop, int fd, std::function<void()> on_ready, int events)
    : Handle(loop, std::move(on_ready),
             [&](uv_poll_t* poll) { return uv_poll_init(loop.get(), poll, fd); }),
      events_(events) {
  set_active(true);
}

void Poll::set_active(bool active) {
  if (active == (uv_is_active(reinterpret_cast<uv_handle_t*>(raw())) != 0)) return;
  if (active) {
    uv_poll_start(raw(), events_, [](uv_poll_t* poll, int, int) { fire(poll); });
  } else {
    uv_poll_stop(raw());
  }
}

Doorbell::Doorbell(Loop& loop, std::function<void()> on_ring)
    : event_(std::make_shared<Descriptor>(check(eventfd(0, EFD_CLOEXEC), "create an eventfd"))),
      poll_(loop, event_->get(), [this, callback = std::move(on_ring)] {
        eventfd_t rings = 0;
        eventfd_read(event_->get(), &rings);
        callback();
      }) {}

void Doorbell::ring(const Descriptor& button) { eventfd_write(button.get(), 1); }

}  // namespace upmi::io
