// The C++ face of libupmi: header-only, for C++17 and later. See libupmi(3).
//
//   upmi::Client pmi;
//   pmi.bootstrap([&] {
//     for (const auto& card : pmi.allgather(my_address)) connect_to(card);
//     run();
//   });
//   pmi.finalize();  // Last: until then, any failure of this rank ends the job.
//
// A std::string here is a run of any bytes.
#pragma once

#include <upmi/upmi.h>

#include <array>
#include <chrono>
#include <cstring>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace upmi {
inline namespace v1 {

class Error : public std::runtime_error {
 public:
  Error(upmi_status status, const char* text) : runtime_error(text), status_(status) {}
  upmi_status status() const noexcept { return status_; }

 private:
  upmi_status status_;
};

// What Client::get_into throws when the value does not fit.
class BufferTooSmall : public Error {
 public:
  BufferTooSmall(const Error& error, std::size_t needed) : Error(error), needed_(needed) {}
  std::size_t needed() const noexcept { return needed_; }

 private:
  std::size_t needed_;
};

// A timeout of zero or less has run out already.
inline constexpr std::chrono::milliseconds no_timeout{UPMI_NO_TIMEOUT};
inline constexpr std::chrono::milliseconds default_timeout{UPMI_DEFAULT_TIMEOUT};

struct Options {
  std::string methods;                                  // default: $UPMI_METHODS
  std::chrono::milliseconds timeout = default_timeout;  // $UPMI_TIMEOUT, or none
  void (*trace)(void* context, const char* line) = nullptr;
  void* trace_context = nullptr;
};

struct Locality {
  int node = 0;
  int node_count = 0;
  int local_rank = 0;
  int local_size = 0;
  std::vector<int> local_ranks;
  std::vector<int> node_of_rank;
};

struct Method {
  std::string name;
  upmi_prospect prospect;
  std::string reason;
};

namespace detail {

// Calls a C function, and throws unless it returns UPMI_OK or `tolerated`.
template <upmi_status tolerated = UPMI_OK, class Function, class... Arguments>
bool call(Function function, Arguments... arguments) {
  upmi_error error;  // Left unset: clearing it would cost more than a get.
  const upmi_status status = function(arguments..., &error);
  if (status == UPMI_OK) return true;
  if (status == tolerated) return false;
  throw Error(status, error.text);
}

inline const char* c_text(const std::string& text) {
  if (text.find('\0') != std::string::npos) {
    throw Error(UPMI_EINVAL, "a key or a raw value cannot hold a NUL byte");
  }
  return text.c_str();
}

inline upmi_options c_options(const Options& options) {
  return {sizeof(upmi_options), options.methods.c_str(), options.timeout.count(), options.trace,
          options.trace_context};
}

using Copy = std::unique_ptr<void, decltype(&upmi_free)>;

inline std::string adopt(void* bytes, std::size_t size) {
  const Copy owner(bytes, upmi_free);
  return {static_cast<const char*>(bytes), size};
}

// Whether T holds its data, as far as its type shows. A span or another view holds addresses.
template <class T, class = void>
struct HoldsItsData : std::bool_constant<!std::is_pointer_v<T>> {};
template <class T>
struct HoldsItsData<T, std::void_t<decltype(std::declval<T&>().begin())>> : std::false_type {};
template <class T>
struct HoldsItsData<std::reference_wrapper<T>> : std::false_type {};

template <class T>
constexpr bool is_plain_data =
    std::is_trivially_copyable_v<T>&& HoldsItsData<T>::value && !std::is_array_v<T> &&
    !std::is_convertible_v<const T&, std::string_view>;
template <class T, std::size_t count>
inline constexpr bool is_plain_data<std::array<T, count>> = is_plain_data<T>;

}  // namespace detail

// A collective that runs in the background. Destroying the Request does not stop the collective.
class Request {
 public:
  // Takes over what upmi_ibarrier or upmi_iallgather has returned.
  explicit Request(upmi_request* request) noexcept : request_(request, upmi_request_free) {}

  upmi_request* handle() const noexcept { return request_.get(); }

  // For poll or epoll: readable once the collective has completed or failed.
  int fd() const noexcept { return upmi_request_fd(handle()); }

  // Whether wait() would return or throw at once.
  bool done() const noexcept {
    int is_done = 0;
    upmi_request_test(handle(), &is_done, nullptr);
    return is_done != 0;
  }

  void wait() const { detail::call(upmi_request_wait, handle()); }

 private:
  std::unique_ptr<upmi_request, decltype(&upmi_request_free)> request_;
};

template <class T>
class AllgatherRequest : public Request {
 public:
  // Returns every rank's value.
  std::vector<T> wait() const {
    Request::wait();
    std::vector<T> all(rank_count_, blank_);
    for (std::size_t rank = 0; rank < rank_count_; ++rank) read(static_cast<int>(rank), all[rank]);
    return all;
  }

 private:
  friend class Client;

  // `blank` stands in for a default constructor, which T need not have.
  AllgatherRequest(upmi_request* request, std::size_t rank_count, T blank)
      : Request(request), rank_count_(rank_count), blank_(std::move(blank)) {}

  void read(int rank, T& value) const {
    const void* bytes = nullptr;
    std::size_t size = 0;
    detail::call(upmi_request_value, handle(), rank, &bytes, &size);
    if constexpr (std::is_same_v<T, std::string>) {
      value.assign(static_cast<const char*>(bytes), size);
    } else if (size == sizeof value) {
      std::memcpy(&value, bytes, size);
    } else {
      const std::string text = "rank " + std::to_string(rank) + " gave " + std::to_string(size) +
                               " bytes where this rank expects " + std::to_string(sizeof value);
      throw Error(UPMI_EINVAL, text.c_str());
    }
  }

  std::size_t rank_count_;
  T blank_;
};

// Destruction does not finalize: to the launcher, a rank that unwinds has failed.
class Client {
 public:
  explicit Client(const Options& options = {}) {
    const upmi_options c_options = detail::c_options(options);
    upmi_client* client = nullptr;
    detail::call(upmi_init, &c_options, &client);
    client_.reset(client);
  }

  int rank() const noexcept { return upmi_rank(handle()); }
  int size() const noexcept { return upmi_size(handle()); }
  std::string job_name() const { return upmi_job_name(handle()); }
  std::string method() const { return upmi_method(handle()); }
  upmi_client* handle() const noexcept { return client_.get(); }

  void set_timeout(std::chrono::milliseconds timeout) noexcept {
    upmi_set_timeout(handle(), timeout.count());
  }

  void put(const std::string& key, std::string_view value) {
    detail::call(upmi_put, handle(), detail::c_text(key), value.data(), value.size());
  }

  void barrier() { detail::call(upmi_barrier, handle()); }

  std::string get(int rank, const std::string& key) { return *fetch<UPMI_OK>(rank, key); }

  std::optional<std::string> try_get(int rank, const std::string& key) {
    return fetch<UPMI_ENOTFOUND>(rank, key);
  }

  // Returns the value's size, or throws BufferTooSmall.
  std::size_t get_into(int rank, const std::string& key, void* buffer, std::size_t capacity) {
    std::size_t size = 0;
    try {
      detail::call(upmi_get_into, handle(), rank, detail::c_text(key), buffer, capacity, &size);
    } catch (const Error& error) {
      if (size > capacity) throw BufferTooSmall(error, size);
      throw;
    }
    return size;
  }

  void put_raw(const std::string& key, const std::string& value) {
    detail::call(upmi_put_raw, handle(), detail::c_text(key), detail::c_text(value));
  }

  std::optional<std::string> get_raw(const std::string& key) {
    char* value = nullptr;
    if (!detail::call<UPMI_ENOTFOUND>(upmi_get_raw, handle(), detail::c_text(key), &value)) {
      return std::nullopt;
    }
    return detail::adopt(value, std::char_traits<char>::length(value));
  }

  // The lengths may differ from rank to rank.
  std::vector<std::string> allgather(std::string_view mine) {
    std::vector<std::size_t> sizes(rank_count());
    void* all = nullptr;
    detail::call(upmi_allgatherv, handle(), mine.data(), mine.size(), &all, sizes.data());
    const detail::Copy owner(all, upmi_free);
    std::vector<std::string> values;
    values.reserve(sizes.size());
    const char* next = static_cast<const char*>(all);
    for (const std::size_t size : sizes) {
      values.emplace_back(next, size);
      next += size;
    }
    return values;
  }

  template <class T, class = std::enable_if_t<detail::is_plain_data<T>>>
  std::vector<T> allgather(const T& mine) {
    static_assert(!std::is_same_v<T, bool>, "std::vector<bool> is packed: gather a char instead");
    std::vector<T> all(rank_count(), mine);
    detail::call(upmi_allgather, handle(), &mine, sizeof mine, all.data());
    return all;
  }

  // Every rank returns the root's value.
  std::string broadcast(int root, std::string_view value) {
    void* copy = nullptr;
    std::size_t size = 0;
    detail::call(upmi_broadcastv, handle(), root, value.data(), value.size(), &copy, &size);
    return detail::adopt(copy, size);
  }

  template <class T, class = std::enable_if_t<detail::is_plain_data<T>>>
  T broadcast(int root, const T& value) {
    T copy = value;
    detail::call(upmi_broadcast, handle(), root, &copy, sizeof copy);
    return copy;
  }

  // These return at once. Requests complete in the order of their starts.
  Request ibarrier() {
    upmi_request* request = nullptr;
    detail::call(upmi_ibarrier, handle(), &request);
    return Request(request);
  }

  AllgatherRequest<std::string> iallgather(std::string_view mine) {
    return {start_allgather(mine.data(), mine.size()), rank_count(), {}};
  }

  template <class T, class = std::enable_if_t<detail::is_plain_data<T>>>
  AllgatherRequest<T> iallgather(const T& mine) {
    static_assert(!std::is_same_v<T, bool>, "std::vector<bool> is packed: gather a char instead");
    return {start_allgather(&mine, sizeof mine), rank_count(), mine};
  }

  // A char array may hold a C string or any bytes. Say which: pass a std::string_view.
  template <std::size_t count>
  void put(const std::string& key, char (&value)[count]) = delete;
  template <std::size_t count>
  void allgather(char (&mine)[count]) = delete;
  template <std::size_t count>
  void iallgather(char (&mine)[count]) = delete;
  template <std::size_t count>
  void broadcast(int root, char (&value)[count]) = delete;

  // The first call is collective.
  Locality locality() {
    const upmi_locality* found = nullptr;
    detail::call(upmi_get_locality, handle(), &found);
    return {found->node,
            found->node_count,
            found->local_rank,
            found->local_size,
            {found->local_ranks, found->local_ranks + found->local_size},
            {found->node_of_rank, found->node_of_rank + size()}};
  }

  // Returns what `steps` returns. If they throw, aborts the job with the exception's text.
  template <class Steps>
  decltype(auto) bootstrap(Steps&& steps) noexcept {
    try {
      return std::forward<Steps>(steps)();
    } catch (const std::exception& failure) {
      upmi_abort(handle(), 1, failure.what());
    } catch (...) {
      upmi_abort(handle(), 1, "bootstrap threw something other than a std::exception");
    }
  }

  [[noreturn]] void abort(int code, const std::string& message) noexcept {
    upmi_abort(handle(), code, message.c_str());
  }

  void finalize() { detail::call(upmi_finalize, handle()); }

 private:
  std::size_t rank_count() const { return client_ ? static_cast<std::size_t>(size()) : 0; }

  upmi_request* start_allgather(const void* mine, std::size_t size) {
    upmi_request* request = nullptr;
    detail::call(upmi_iallgather, handle(), mine, size, &request);
    return request;
  }

  template <upmi_status tolerated>
  std::optional<std::string> fetch(int rank, const std::string& key) {
    void* value = nullptr;
    std::size_t size = 0;
    if (!detail::call<tolerated>(upmi_get, handle(), rank, detail::c_text(key), &value, &size)) {
      return std::nullopt;
    }
    return detail::adopt(value, size);
  }

  std::unique_ptr<upmi_client, decltype(&upmi_destroy)> client_{nullptr, upmi_destroy};
};

// For when there is no Client, as after its constructor threw: joins the job if it can, to end it.
[[noreturn]] inline void abort_job(int code, const std::string& message) noexcept {
  upmi_abort(nullptr, code, message.c_str());
}

// Each method, and why it would or would not be chosen here.
inline std::vector<Method> methods(const Options& options = {}) {
  std::vector<Method> found;
  const upmi_method_visitor collect = [](void* list, const char* name, upmi_prospect prospect,
                                         const char* reason) {
    static_cast<std::vector<Method>*>(list)->push_back({name, prospect, reason});
  };
  const upmi_options c_options = detail::c_options(options);
  detail::call(upmi_list_methods, &c_options, collect, &found);
  return found;
}

}  // namespace v1
}  // namespace upmi
