// One rank's membership of its job: the order of calls, threads, time-outs and collectives.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

#include "libupmi/base/waiting.hpp"
#include "libupmi/client/locality.hpp"
#include "libupmi/client/request_queue.hpp"
#include "libupmi/client/store.hpp"
#include "plugins/builtin.hpp"

namespace upmi::client {

// Told a value's owner and size, it says where the bytes go, or throws.
using Sink = std::function<char*(int owner, std::size_t size)>;

// Owns the backend and the store. The C API and the drop-ins call it, from any thread. Calls that
// reach the launcher take turns (see `converse`); a put and an abort wait for no other call.
//
// A request keeps its session alive, so a shared_ptr must own the session.
class Session : public std::enable_shared_from_this<Session> {
 public:
  explicit Session(const Settings& settings, const upmi_plugin& simple = plugins::simple_table);

  const Backend& backend() const { return *backend_; }
  const Job& job() const { return backend_->job(); }
  void set_timeout(std::chrono::milliseconds timeout);

  void put(Space space, std::string_view key, std::string_view bytes);
  void barrier();
  // For the drop-ins: it does not check which call the other ranks have made.
  void plain_barrier();

  // False if nobody published the key.
  bool get(const Name& name, const Sink& sink);
  std::optional<std::string> get_raw(std::string_view key);

  void allgather(std::string_view mine, const Sink& sink);
  // The root has the value already, so its sink is not called.
  void broadcast(int root, std::string_view value, const Sink& sink);
  const upmi_locality& locality();

  // These publish the puts made so far, and return at once.
  std::shared_ptr<Request> start_barrier();
  std::shared_ptr<Request> start_allgather(std::string_view mine);

  // Without the exchange of host names, for callers that must not start a collective.
  const upmi_locality* locality_from_mapping();

  void finalize();
  [[noreturn]] void abort(int code, const char* message) noexcept;

  // For upmi_destroy: a request may go on, but the program's trace function may be gone.
  void stop_tracing() noexcept;

  // Runs `body(deadline)` as the only call on the backend, after the requests that are pending. If
  // the launcher fails or time runs out in it, nothing but abort is possible afterwards.
  template <class Body>
  auto converse(std::string_view call, const Body& body) {
    require_own_process();
    requests_->drain();
    return take_turn(call, timeout_, body);
  }

 private:
  enum class State { active, failed, finalized };
  using Collective = std::function<Request::Values(const Outbox& puts, upmi_deadline deadline)>;

  template <class Body>
  auto take_turn(std::string_view call, std::chrono::milliseconds timeout, const Body& body) {
    const std::lock_guard lock(conversation_);
    require_active();
    try {
      return body(deadline_after(timeout));
    } catch (...) {
      rethrow_from(call, timeout);
    }
  }

  std::shared_ptr<Request> start(std::string_view call, Collective collective);
  Outbox take_puts();
  bool is_forked_child() const;
  void require_own_process() const;
  void require_active() const;
  void require_rank(int rank) const;
  [[noreturn]] void rethrow_from(std::string_view call, std::chrono::milliseconds timeout);

  // These need `conversation_`.
  void run_barrier(const Outbox& puts, upmi_deadline deadline);
  void run_allgather(const Outbox& puts, std::string_view mine, const Sink& sink,
                     upmi_deadline deadline);
  void exchange(const Outbox& puts, Call call, std::optional<std::string_view> share,
                upmi_deadline deadline);
  Store::Share share_of(int owner, upmi_deadline deadline);
  void check_neighbour(upmi_deadline deadline);
  void read_share(int owner, const Sink& sink, upmi_deadline deadline);
  void read_mapping(upmi_deadline deadline);

  Trace trace_;
  std::chrono::milliseconds timeout_at_init_;
  std::atomic<std::chrono::milliseconds> timeout_;
  unsigned forks_at_init_;
  std::unique_ptr<Backend> backend_;
  std::atomic<State> state_{State::active};
  mutable std::mutex fatal_error_mutex_;
  std::string fatal_error_;  // Why the state is `failed`.

  const std::shared_ptr<RequestQueue> requests_ = std::make_shared<RequestQueue>();
  std::mutex conversation_;
  Store store_;
  Call last_call_;
  bool after_locality_ = false;  // As in Call, for the next one.
  std::optional<Locality> locality_;

  // Set once, so that later calls need no conversation.
  std::atomic<const upmi_locality*> known_locality_{nullptr};

  // Apart from the conversation, so that a put never waits for another thread's barrier.
  std::mutex outbox_mutex_;
  Outbox outbox_;
};

}  // namespace upmi::client
