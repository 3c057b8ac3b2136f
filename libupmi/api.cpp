// The C ABI: checks pointers, owns the copies that callers get, and lets no exception out.
#include <upmi/upmi.h>

#include <cstdlib>
#include <functional>
#include <memory>
#include <new>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/waiting.hpp"
#include "libupmi/client/abort.hpp"
#include "libupmi/client/selection.hpp"
#include "libupmi/client/session.hpp"

using upmi::guarded;
using upmi::throw_failure;
using upmi::Uncancellable;
using upmi::client::Name;
using upmi::client::Request;
using upmi::client::Session;
using upmi::client::Space;

// A request that is pending shares what these handles point to.
struct upmi_client {
  std::shared_ptr<Session> session;
};
struct upmi_request {
  std::shared_ptr<Request> request;
};

namespace {

// Puts and gets do without this, which would slow them: they hold it only where they trace or wait.
template <class Body>
upmi_status uncancelled(upmi_error* error, const Body& body) noexcept {
  const Uncancellable uncancellable;
  return guarded(error, body);
}

template <class Pointer>
Pointer given(Pointer pointer, const char* what) {
  if (pointer == nullptr) throw_failure(UPMI_EINVAL, "the argument ", what, " is NULL");
  return pointer;
}

Session& the(upmi_client* client) { return *given(client, "client")->session; }
Request& the(upmi_request* request) { return *given(request, "request")->request; }

std::string_view bytes_at(const void* data, size_t size) {
  if (size == 0) return "";
  return {static_cast<const char*>(given(data, "that holds the value")), size};
}

// Collects values end to end, in memory for upmi_free.
class Copy {
 public:
  char* operator()(int /*owner*/, size_t size) {
    if (size_ + size >= capacity_) grow(std::max(size_ + size + 1, 2 * capacity_));
    size_ += size;
    bytes_.get()[size_] = '\0';
    return bytes_.get() + size_ - size;
  }

  size_t size() const { return size_; }
  char* release() { return bytes_.release(); }

 private:
  void grow(size_t capacity) {
    char* const old = bytes_.release();
    void* const grown = std::realloc(old, capacity);
    bytes_.reset(grown != nullptr ? static_cast<char*>(grown) : old);
    if (grown == nullptr) throw std::bad_alloc();
    capacity_ = capacity;
  }

  std::unique_ptr<char, decltype(&upmi_free)> bytes_{nullptr, upmi_free};
  size_t size_ = 0;
  size_t capacity_ = 0;
};

upmi_status get(upmi_client* client, const Name& name, const upmi::client::Sink& sink,
                upmi_error* error) {
  if (the(client).get(name, sink)) return UPMI_OK;
  return upmi::set_error(
      error, UPMI_ENOTFOUND,
      upmi::client::describe(name) + " is not published; a put shows after the next barrier");
}

void require_same_size(int owner, size_t theirs, size_t ours) {
  if (theirs == ours) return;
  throw_failure(UPMI_EINVAL, "rank ", owner, " gave ", theirs, " bytes where this rank expects ",
                ours);
}

// The handle is allocated first, so that a failure never leaves a collective under way.
template <class Start>
upmi_status start_request(upmi_request** request, upmi_error* error, const Start& start) noexcept {
  return uncancelled(error, [&] {
    *given(request, "request") = nullptr;
    auto handle = std::make_unique<upmi_request>();
    handle->request = start();
    *request = handle.release();
  });
}

}  // namespace

upmi_status upmi_init(const upmi_options* options, upmi_client** client,
                      upmi_error* error) noexcept {
  return uncancelled(error, [&] {
    *given(client, "client") = nullptr;
    auto handle = std::make_unique<upmi_client>();
    handle->session = std::make_shared<Session>(upmi::client::Settings(options));
    *client = handle.release();
  });
}

upmi_status upmi_finalize(upmi_client* client, upmi_error* error) noexcept {
  return uncancelled(error, [&] { the(client).finalize(); });
}

void upmi_destroy(upmi_client* client) noexcept {
  const Uncancellable uncancellable;
  upmi::client::give_way_to_abort();
  if (client != nullptr) client->session->stop_tracing();
  delete client;
}

void upmi_abort(upmi_client* client, int code, const char* message) noexcept {
  if (client != nullptr) client->session->abort(code, message);
  upmi::client::join_and_abort(upmi::plugins::simple_table, code, message);
}

void upmi_set_timeout(upmi_client* client, int64_t timeout_ms) noexcept {
  if (client != nullptr) client->session->set_timeout(std::chrono::milliseconds(timeout_ms));
}

int upmi_rank(const upmi_client* client) noexcept {
  return client != nullptr ? client->session->job().rank : -1;
}

int upmi_size(const upmi_client* client) noexcept {
  return client != nullptr ? client->session->job().size : -1;
}

const char* upmi_job_name(const upmi_client* client) noexcept {
  return client != nullptr ? client->session->job().name.c_str() : "";
}

const char* upmi_method(const upmi_client* client) noexcept {
  return client != nullptr ? client->session->backend().name().c_str() : "";
}

upmi_status upmi_put(upmi_client* client, const char* key, const void* value, size_t size,
                     upmi_error* error) noexcept {
  return guarded(error,
                 [&] { the(client).put(Space::rank, given(key, "key"), bytes_at(value, size)); });
}

upmi_status upmi_barrier(upmi_client* client, upmi_error* error) noexcept {
  return uncancelled(error, [&] { the(client).barrier(); });
}

upmi_status upmi_get(upmi_client* client, int rank, const char* key, void** value, size_t* size,
                     upmi_error* error) noexcept {
  return guarded(error, [&] {
    *given(value, "value") = nullptr;
    Copy copy;
    const auto status = get(client, {Space::rank, rank, given(key, "key")}, std::ref(copy), error);
    *value = copy.release();
    if (size != nullptr) *size = copy.size();
    return status;
  });
}

upmi_status upmi_get_into(upmi_client* client, int rank, const char* key, void* buffer,
                          size_t capacity, size_t* size, upmi_error* error) noexcept {
  return guarded(error, [&] {
    if (capacity > 0) given(buffer, "buffer");
    const auto sink = [&](int /*owner*/, size_t needed) {
      if (size != nullptr) *size = needed;
      if (needed <= capacity) return static_cast<char*>(buffer);
      throw_failure(UPMI_ERANGE, "a value of ", needed, " bytes does not fit in ", capacity);
    };
    return get(client, {Space::rank, rank, given(key, "key")}, std::ref(sink), error);
  });
}

upmi_status upmi_put_raw(upmi_client* client, const char* key, const char* value,
                         upmi_error* error) noexcept {
  return guarded(error,
                 [&] { the(client).put(Space::raw, given(key, "key"), given(value, "value")); });
}

upmi_status upmi_get_raw(upmi_client* client, const char* key, char** value,
                         upmi_error* error) noexcept {
  return guarded(error, [&] {
    *given(value, "value") = nullptr;
    Copy copy;
    const Name name{Space::raw, UPMI_ANY_RANK, given(key, "key")};
    const auto status = get(client, name, std::ref(copy), error);
    *value = copy.release();
    return status;
  });
}

void upmi_free(void* copy) noexcept { std::free(copy); }

upmi_status upmi_allgather(upmi_client* client, const void* mine, size_t size, void* all,
                           upmi_error* error) noexcept {
  return uncancelled(error, [&] {
    if (size > 0) given(all, "all");
    the(client).allgather(bytes_at(mine, size), [&](int owner, size_t theirs) {
      require_same_size(owner, theirs, size);
      return static_cast<char*>(all) + static_cast<size_t>(owner) * size;
    });
  });
}

upmi_status upmi_allgatherv(upmi_client* client, const void* mine, size_t size, void** all,
                            size_t* sizes, upmi_error* error) noexcept {
  return uncancelled(error, [&] {
    *given(all, "all") = nullptr;
    Session& session = the(client);
    given(sizes, "sizes");
    Copy copy;
    session.allgather(bytes_at(mine, size), [&](int owner, size_t theirs) {
      sizes[owner] = theirs;
      return copy(owner, theirs);
    });
    *all = copy.release();
  });
}

upmi_status upmi_broadcast(upmi_client* client, int root, void* buffer, size_t size,
                           upmi_error* error) noexcept {
  return uncancelled(error, [&] {
    the(client).broadcast(root, bytes_at(buffer, size), [&](int owner, size_t theirs) {
      require_same_size(owner, theirs, size);
      return static_cast<char*>(buffer);
    });
  });
}

upmi_status upmi_broadcastv(upmi_client* client, int root, const void* value, size_t size,
                            void** copy, size_t* copy_size, upmi_error* error) noexcept {
  return uncancelled(error, [&] {
    *given(copy, "copy") = nullptr;
    Copy result;
    const bool is_root = root == upmi_rank(client);
    const std::string_view bytes = bytes_at(value, is_root ? size : 0);
    the(client).broadcast(root, bytes, std::ref(result));
    if (is_root) bytes.copy(result(root, size), size);
    *copy = result.release();
    if (copy_size != nullptr) *copy_size = result.size();
  });
}

upmi_status upmi_ibarrier(upmi_client* client, upmi_request** request, upmi_error* error) noexcept {
  return start_request(request, error, [&] { return the(client).start_barrier(); });
}

upmi_status upmi_iallgather(upmi_client* client, const void* mine, size_t size,
                            upmi_request** request, upmi_error* error) noexcept {
  return start_request(request, error,
                       [&] { return the(client).start_allgather(bytes_at(mine, size)); });
}

int upmi_request_fd(const upmi_request* request) noexcept {
  return request != nullptr ? request->request->descriptor() : -1;
}

upmi_status upmi_request_test(upmi_request* request, int* done, upmi_error* error) noexcept {
  return guarded(error, [&] {
    *given(done, "done") = 1;  // After a failure too, there is nothing more to wait for.
    *done = the(request).test() ? 1 : 0;
  });
}

upmi_status upmi_request_wait(upmi_request* request, upmi_error* error) noexcept {
  return uncancelled(error, [&] { the(request).wait(); });
}

upmi_status upmi_request_value(upmi_request* request, int rank, const void** value, size_t* size,
                               upmi_error* error) noexcept {
  return guarded(error, [&] {
    *given(value, "value") = nullptr;
    const std::string& bytes = the(request).value(rank);
    *value = bytes.c_str();
    if (size != nullptr) *size = bytes.size();
  });
}

void upmi_request_free(upmi_request* request) noexcept {
  const Uncancellable uncancellable;
  if (request != nullptr) request->request->abandon();
  delete request;
}

upmi_status upmi_get_locality(upmi_client* client, const upmi_locality** locality,
                              upmi_error* error) noexcept {
  return uncancelled(error, [&] {
    *given(locality, "locality") = nullptr;
    *locality = &the(client).locality();
  });
}

upmi_status upmi_list_methods(const upmi_options* options, upmi_method_visitor visit, void* context,
                              upmi_error* error) noexcept {
  return uncancelled(error, [&] {
    given(visit, "visit");
    const upmi::client::Settings settings(options);
    upmi::client::Trace trace(settings);
    upmi::client::survey_methods(settings.methods, trace, visit, context);
  });
}

const char* upmi_version() noexcept { return UPMI_RELEASE; }
