#include "libupmi/compat/drop_in.hpp"

#include <unistd.h>

#include "libupmi/base/system.hpp"
#include "libupmi/base/waiting.hpp"
#include "libupmi/client/abort.hpp"

// See plugins::drop_in_marker.
extern "C" UPMI_EXPORT const char upmi_drop_in[] = UPMI_RELEASE;

namespace upmi::compat {
namespace {

// Each call shares the session, so that it outlives another thread's finalize.
class Current {
 public:
  std::shared_ptr<client::Session> get() {
    const std::lock_guard lock(mutex_);
    return session_;
  }

  void set(std::shared_ptr<client::Session> session) {
    const std::lock_guard lock(mutex_);
    session_.swap(session);
  }

 private:
  std::mutex mutex_;
  std::shared_ptr<client::Session> session_;
};

// Never destroyed at exit: MPI libraries finalize in exit handlers.
Current& current() {
  static auto* const instance = new Current;
  return *instance;
}

// Init and finalize take turns. An abort waits for neither.
std::mutex life_cycle;

int translate(const std::function<void()>& body) {
  const Uncancellable uncancellable;
  upmi_error error;  // Its text is left unset: clearing it would cost more than a get.
  error.status = UPMI_OK;
  int code = success;
  guarded(&error, [&] {
    try {
      body();
    } catch (const Result& result) {
      code = result.code;
    }
  });
  if (error.status == UPMI_OK) return code;
  guarded(nullptr, [&] {
    const SigpipeShield shield;
    write_all(STDERR_FILENO, concat("upmi: ", error.text, '\n'));
  });
  return failure;
}

}  // namespace

int initialize(const upmi_plugin& simple, const std::function<void(client::Session&)>& then) {
  return translate([&] {
    const std::lock_guard lock(life_cycle);
    if (!is_initialized()) {
      current().set(std::make_shared<client::Session>(client::Settings(nullptr), simple));
    }
    then(*current().get());
  });
}

bool is_initialized() { return current().get() != nullptr; }

int finalize() {
  const Uncancellable uncancellable;
  const std::lock_guard lock(life_cycle);
  const int result = with_session([](client::Session& session) { session.finalize(); });
  current().set(nullptr);
  return result;
}

void abort_all(const upmi_plugin& simple, int code, const char* message) {
  if (const auto session = current().get()) session->abort(code, message);
  client::join_and_abort(simple, code, message);
}

int with_session(const std::function<void(client::Session&)>& body) {
  const auto session = current().get();
  return session != nullptr ? translate([&] { body(*session); }) : not_initialized;
}

bool copy_out(std::string_view text, char* buffer, int capacity) {
  require(buffer);
  if (capacity <= 0) return false;
  const std::size_t copied = text.copy(buffer, static_cast<std::size_t>(capacity) - 1);
  buffer[copied] = '\0';
  return copied == text.size();
}

plugins::simple::Method* simple_method(const client::Session& session, int version) {
  if (session.backend().name() != "simple") return nullptr;
  auto* const method = static_cast<plugins::simple::Method*>(session.backend().state());
  return method->link().version() == version ? method : nullptr;
}

Failure unsupported(const client::Session& session, std::string_view what) {
  return Failure(UPMI_EINVAL, "the method ", session.backend().name(), " cannot ", what,
                 "; launch with upmi start");
}

}  // namespace upmi::compat
