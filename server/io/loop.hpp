// libuv's loop and handles, with owners. The loop must outlive its handles' owners.
#pragma once

#include <uv.h>

#include <exception>
#include <functional>
#include <memory>

#include "libupmi/base/system.hpp"
#include "server/io/clock.hpp"

namespace upmi::io {

class Loop final : public Clock {
 public:
  Loop();
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop() override;

  std::unique_ptr<Alarm> make_alarm(std::function<void()> on_expiry) override;

  // Runs callbacks until `done`. An exception from one of them comes out here.
  void run_until(const std::function<bool()>& done);

  uv_loop_t* get() { return &loop_; }
  void call(const std::function<void()>& callback) noexcept;

 private:
  uv_loop_t loop_{};
  std::exception_ptr failure_;
};

Duration monotonic_now();

// libuv frees nothing, and needs a handle's memory until it has closed it.
template <class Raw>
class Handle {
 public:
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

 protected:
  template <class Init>
  Handle(Loop& loop, std::function<void()> callback, const Init& init) {
    auto state = std::make_unique<State>(State{{}, &loop, std::move(callback)});
    if (const int error = init(&state->raw)) throw SystemError("set up the event loop", -error);
    state->raw.data = state.get();
    state_ = state.release();
  }
  ~Handle() {
    uv_close(reinterpret_cast<uv_handle_t*>(raw()),
             [](uv_handle_t* closed) { delete static_cast<State*>(closed->data); });
  }

  Raw* raw() const { return &state_->raw; }
  static void fire(Raw* raw) noexcept {
    const auto* state = static_cast<State*>(raw->data);
    state->loop->call(state->callback);
  }

 private:
  struct State {
    Raw raw;
    Loop* loop;
    std::function<void()> callback;
  };
  State* state_;
};

class Timer final : public Alarm, Handle<uv_timer_t> {
 public:
  Timer(Loop& loop, std::function<void()> on_expiry);

  void start(Duration delay) override;
  void stop() override { uv_timer_stop(raw()); }
  bool running() const { return uv_is_active(reinterpret_cast<uv_handle_t*>(raw())) != 0; }
};

// Runs once on each turn of the loop, which does not sleep meanwhile.
class IdleTask : Handle<uv_idle_t> {
 public:
  IdleTask(Loop& loop, std::function<void()> step);

  void start() { uv_idle_start(raw(), fire); }
  void stop() { uv_idle_stop(raw()); }
};

// libuv makes the descriptor non-blocking, so never give it an inherited one.
class Poll : Handle<uv_poll_t> {
 public:
  Poll(Loop& loop, int fd, std::function<void()> on_ready, int events = UV_READABLE);

  void set_active(bool active);

 private:
  int events_;
};

// Lets another thread wake the loop. That thread may keep the descriptor when the loop is gone.
class Doorbell {
 public:
  Doorbell(Loop& loop, std::function<void()> on_ring);

  std::shared_ptr<const Descriptor> button() const { return event_; }
  static void ring(const Descriptor& button);

 private:
  std::shared_ptr<const Descriptor> event_;
  Poll poll_;
};

}  // namespace upmi::io
