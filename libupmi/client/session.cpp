#include "libupmi/client/session.hpp"

#include <pthread.h>

#include <algorithm>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/waiting.hpp"
#include "libupmi/client/abort.hpp"
#include "libupmi/client/selection.hpp"
#include "libupmi/wire/mapping.hpp"

namespace upmi::client {
namespace {

// Counted, because asking for the process ID would make every get a system call.
std::atomic<unsigned> forks{0};

unsigned start_counting_forks() {
  static const int error = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  if (error != 0) throw SystemError("watch for forks", error);
  return forks;
}

// Options that were zeroed must fail every time, and not only when the launcher is slow.
std::chrono::milliseconds with_time_left(std::chrono::milliseconds timeout) {
  if (timeout.count() > 0) return timeout;
  throw Failure(UPMI_ETIMEDOUT, "init has no time: its timeout is ", timeout.count(),
                " ms; give more, UPMI_NO_TIMEOUT or UPMI_DEFAULT_TIMEOUT");
}

void require_key(std::string_view key) {
  if (key.size() <= UPMI_KEY_MAX) return;
  throw_failure(UPMI_ERANGE, "a key is longer than ", UPMI_KEY_MAX, " bytes");
}

void require_value(std::string_view bytes) {
  static_assert(UPMI_VALUE_MAX == wire::value::max_size);
  if (bytes.size() <= UPMI_VALUE_MAX) return;
  throw_failure(UPMI_ERANGE, "a value of ", bytes.size(), " bytes is larger than ",
                UPMI_VALUE_MAX >> 20, " MiB");
}

Sink into(std::string& text) {
  return [&text](int /*owner*/, std::size_t size) {
    text.resize(size);
    return text.data();
  };
}

Sink into_each(std::vector<std::string>& texts) {
  return [&texts](int owner, std::size_t size) { return into(texts[owner])(owner, size); };
}

}  // namespace

Session::Session(const Settings& settings, const upmi_plugin& simple)
    : trace_(settings),
      timeout_at_init_(with_time_left(settings.timeout)),
      timeout_(timeout_at_init_),
      forks_at_init_(start_counting_forks()),
      backend_(select_backend(settings.methods, simple, trace_, deadline_after(timeout_at_init_))),
      store_(*backend_) {
  trace_.set_rank(job().rank);
  if (trace_.is_on()) {
    trace_("joined job ", quote(job().name), " of ", job().size, " through ", backend_->name());
  }
}

void Session::set_timeout(std::chrono::milliseconds timeout) {
  const bool restores = timeout.count() == UPMI_DEFAULT_TIMEOUT;
  timeout_ = restores ? timeout_at_init_ : std::max(timeout, std::chrono::milliseconds::zero());
}

void Session::put(Space space, std::string_view key, std::string_view bytes) {
  require_own_process();
  require_active();
  require_key(key);
  require_value(bytes);
  if (trace_.is_on()) trace_("put ", quote(key), ": ", bytes.size(), " bytes");
  const std::lock_guard lock(outbox_mutex_);
  outbox_.put(space, key, bytes);
}

void Session::barrier() {
  converse("barrier", [&](upmi_deadline deadline) { run_barrier(take_puts(), deadline); });
}

void Session::plain_barrier() {
  converse("barrier",
           [&](upmi_deadline deadline) { exchange(take_puts(), Call{}, std::nullopt, deadline); });
}

bool Session::get(const Name& name, const Sink& sink) {
  require_key(name.key);
  if (name.space != Space::raw) require_rank(name.owner);
  return converse("get", [&](upmi_deadline deadline) {
    const auto value = store_.find(name, deadline);
    if (trace_.is_on()) {
      trace_("get ", describe(name), ": ",
             value ? concat(value->head.size, " bytes") : "not found");
    }
    if (value) store_.copy(*value, sink(name.owner, value->head.size), deadline);
    return value.has_value();
  });
}

std::optional<std::string> Session::get_raw(std::string_view key) {
  std::string value;
  if (!get({Space::raw, UPMI_ANY_RANK, key}, into(value))) return std::nullopt;
  return value;
}

void Session::allgather(std::string_view mine, const Sink& sink) {
  require_value(mine);
  converse("allgather",
           [&](upmi_deadline deadline) { run_allgather(take_puts(), mine, sink, deadline); });
}

void Session::broadcast(int root, std::string_view value, const Sink& sink) {
  require_rank(root);
  require_value(value);
  converse("broadcast", [&](upmi_deadline deadline) {
    exchange(take_puts(), Call{Call::Kind::broadcast, root},
             root == job().rank ? std::optional(value) : std::nullopt, deadline);
    check_neighbour(deadline);
    if (root != job().rank) read_share(root, sink, deadline);
  });
}

const upmi_locality* Session::locality_from_mapping() {
  if (known_locality_ != nullptr) return known_locality_;
  converse("locality", [&](upmi_deadline deadline) {
    if (!locality_) read_mapping(deadline);
  });
  return known_locality_;
}

const upmi_locality& Session::locality() {
  if (known_locality_ != nullptr) return *known_locality_;
  converse("locality", [&](upmi_deadline deadline) {
    if (locality_) return;
    read_mapping(deadline);
    after_locality_ = locality_.has_value();
    if (locality_) return;
    trace_("no usable mapping; exchanging host names");
    // Under most launchers a locality has no barrier, and so it publishes nothing under any.
    exchange(Outbox{}, Call{Call::Kind::locality}, host_name(), deadline);
    std::vector<std::string> hosts(job().size);
    for (int owner = 0; owner < job().size; ++owner) read_share(owner, into_each(hosts), deadline);
    known_locality_ = &locality_.emplace(hosts, job().rank).facts();
  });
  return *known_locality_;
}

std::shared_ptr<Request> Session::start_barrier() {
  return start("barrier", [this](const Outbox& puts, upmi_deadline deadline) {
    run_barrier(puts, deadline);
    return Request::Values{};
  });
}

std::shared_ptr<Request> Session::start_allgather(std::string_view mine) {
  require_value(mine);
  return start("allgather",
               [this, mine = std::string(mine)](const Outbox& puts, upmi_deadline deadline) {
                 Request::Values values(job().size);
                 run_allgather(puts, mine, into_each(values), deadline);
                 return values;
               });
}

void Session::finalize() {
  require_own_process();
  requests_->drain();
  const std::lock_guard lock(conversation_);
  give_way_to_abort();
  if (state_ == State::finalized) return;
  require_active();
  trace_("finalize");
  const std::chrono::milliseconds timeout = timeout_;
  try {
    backend_->finalize(deadline_after(timeout));
  } catch (...) {
    state_ = State::failed;
    rethrow_from("finalize", timeout);
  }
  state_ = State::finalized;
  give_way_to_abort();  // One may have begun while the launcher answered.
}

void Session::abort(int code, const char* message) noexcept {
  const bool may_speak = !is_forked_child() && state_ != State::finalized;
  abort_job(may_speak ? backend_.get() : nullptr, job().rank, code, message);
}

void Session::stop_tracing() noexcept {
  if (!is_forked_child()) trace_.stop();
}

std::shared_ptr<Request> Session::start(std::string_view call, Collective collective) {
  require_own_process();
  require_active();
  auto request = std::make_shared<Request>();
  const auto puts = std::make_shared<Outbox>();
  const std::lock_guard lock(outbox_mutex_);
  std::swap(*puts, outbox_);
  try {
    requests_->add(request, [session = shared_from_this(), call, timeout = timeout_.load(), puts,
                             collective = std::move(collective)] {
      return session->take_turn(
          call, timeout, [&](upmi_deadline deadline) { return collective(*puts, deadline); });
    });
  } catch (...) {
    std::swap(*puts, outbox_);  // Nothing has started, so the program may try again.
    throw;
  }
  return request;
}

Outbox Session::take_puts() {
  const std::lock_guard lock(outbox_mutex_);
  return std::exchange(outbox_, {});
}

void Session::run_barrier(const Outbox& puts, upmi_deadline deadline) {
  exchange(puts, Call{}, std::nullopt, deadline);
  check_neighbour(deadline);
}

void Session::run_allgather(const Outbox& puts, std::string_view mine, const Sink& sink,
                            upmi_deadline deadline) {
  exchange(puts, Call{Call::Kind::allgather}, mine, deadline);
  for (int owner = 0; owner < job().size; ++owner) read_share(owner, sink, deadline);
}

void Session::exchange(const Outbox& puts, Call call, std::optional<std::string_view> share,
                       upmi_deadline deadline) {
  call.after_locality = std::exchange(after_locality_, false);
  last_call_ = call;
  try {
    trace_("entering barrier ", store_.barriers() + 1);
    store_.exchange(puts, call, share, deadline);
    trace_("leaving barrier ", store_.barriers());
  } catch (...) {
    state_ = State::failed;  // The puts are gone, and this rank is out of step.
    throw;
  }
}

Store::Share Session::share_of(int owner, upmi_deadline deadline) {
  const Store::Share share = store_.find_share(owner, deadline);
  // A plain PMI rank can only call a barrier, so it need not have asked for its locality.
  const bool both_in_barrier = share.call == Call{} && last_call_.kind == Call::Kind::barrier;
  if (share.call == last_call_ || both_in_barrier) return share;
  throw_failure(UPMI_ESTATE, "rank ", job().rank, " called ", last_call_.text(), ", but rank ",
                owner, " called ", share.call.text(), ", at barrier ", store_.barriers(),
                "; every rank must call the same collectives in the same order");
}

// To compare with every rank would cost a barrier as much as an allgather. But wherever ranks
// disagree, each side has one whose next rank is of another.
void Session::check_neighbour(upmi_deadline deadline) {
  if (job().size > 1) share_of((job().rank + 1) % job().size, deadline);
}

void Session::read_share(int owner, const Sink& sink, upmi_deadline deadline) {
  const auto share = share_of(owner, deadline).value;
  if (!share) {
    throw_failure(UPMI_ESTATE, "rank ", owner, " brought nothing to barrier ", store_.barriers(),
                  "; every rank must call the same collectives in the same order");
  }
  store_.copy(*share, sink(owner, share->head.size), deadline);
}

void Session::read_mapping(upmi_deadline deadline) {
  const auto found = store_.find({Space::raw, UPMI_ANY_RANK, "PMI_process_mapping"}, deadline);
  if (!found) return;
  std::string text(found->head.size, '\0');
  store_.copy(*found, text.data(), deadline);
  if (const auto nodes = wire::parse_mapping(text, job().size)) {
    known_locality_ = &locality_.emplace(*nodes, job().rank).facts();
  }
}

bool Session::is_forked_child() const { return forks != forks_at_init_; }

void Session::require_own_process() const {
  if (!is_forked_child()) return;
  throw_failure(UPMI_ESTATE, "this client belongs to the process that forked this one");
}

void Session::require_active() const {
  const State state = state_;
  if (state == State::finalized) throw_failure(UPMI_ESTATE, "this client has been finalized");
  if (state == State::failed) {
    // If a request has failed, the program may never have seen the reason.
    const std::lock_guard lock(fatal_error_mutex_);
    throw_failure(UPMI_ESTATE, "an earlier call failed for good; only abort and destroy remain",
                  fatal_error_.empty() ? "" : concat(" (", fatal_error_, ')'));
  }
}

void Session::require_rank(int rank) const {
  if (rank >= 0 && rank < job().size) return;
  throw_failure(UPMI_EINVAL, "there is no rank ", rank, " in a job of ", job().size);
}

void Session::rethrow_from(std::string_view call, std::chrono::milliseconds timeout) {
  try {
    throw;
  } catch (const Failure& failure) {
    // A plugin may report a timeout of its own, although this call has none.
    const std::string text =
        failure.status == UPMI_ETIMEDOUT
            ? concat(call, " timed out after ", format_duration(std::min(timeout, longest_timeout)),
                     "; another rank may be late, stuck or gone")
            : concat(call, ": ", failure.what());
    const std::lock_guard lock(fatal_error_mutex_);
    if (failure.status == UPMI_ELAUNCHER || failure.status == UPMI_ETIMEDOUT) {
      state_ = State::failed;
    }
    if (state_ == State::failed) fatal_error_ = text;
    throw Failure(failure.status, text);
  }
}

}  // namespace upmi::client
