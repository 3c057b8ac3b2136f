// The C ABI of upmi-server: checks pointers and options, and lets no exception out.
#include <upmi/server.h>

#include <algorithm>
#include <cstddef>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/options.hpp"
#include "server/embed/embedded.hpp"

using upmi::Failure;
using upmi::guarded;

struct upmi_server : upmi::embed::Embedded {
  using Embedded::Embedded;
};

namespace {

template <class Pointer>
Pointer given(Pointer pointer, const char* what) {
  if (pointer == nullptr) throw Failure(UPMI_EINVAL, what, " is NULL");
  return pointer;
}

upmi_server& the(upmi_server* server) { return *given(server, "the server"); }

// It goes into replies as it is, with room for the suffix of a generation.
bool is_plain_name(std::string_view name) {
  const auto is_plain = [](char letter) {
    return letter > ' ' && letter < '\x7f' && letter != '=' && letter != ';' && letter != '\\';
  };
  return !name.empty() && name.size() <= 200 && std::all_of(name.begin(), name.end(), is_plain);
}

upmi_server_options checked(const upmi_server_options& original) {
  constexpr std::size_t first_size = offsetof(upmi_server_options, notice) + sizeof original.notice;
  if (!upmi::has_plausible_size(original, first_size)) {
    throw Failure(UPMI_EINVAL, "the options' size is not set; start from UPMI_SERVER_OPTIONS_INIT");
  }
  const upmi_server_options defaults = UPMI_SERVER_OPTIONS_INIT;
  const upmi_server_options options = upmi::overlay(defaults, original, "upmi-server");

  if (options.ranks < 1 || options.ranks > upmi::max_ranks) {
    throw Failure(UPMI_EINVAL, "a job has 1 to ", upmi::max_ranks, " ranks, not ", options.ranks);
  }
  if (options.job_name != nullptr && !is_plain_name(options.job_name)) {
    throw Failure(UPMI_EINVAL, "the job name ", upmi::quote(options.job_name),
                  R"( must be 1 to 200 ASCII characters, without spaces, "=", ";" or "\")");
  }
  given(options.reply, "the reply callback");
  given(options.kill, "the kill callback");
  given(options.verdict, "the verdict callback");
  return options;
}

}  // namespace

upmi_status upmi_server_create(const upmi_server_options* options, upmi_server** server,
                               upmi_error* error) noexcept {
  return guarded(error, [&] {
    *given(server, "the place for the server") = nullptr;
    *server = std::make_unique<upmi_server>(checked(*given(options, "options"))).release();
  });
}

void upmi_server_destroy(upmi_server* server) noexcept { delete server; }

upmi_status upmi_server_started(upmi_server* server, int rank, int pid,
                                upmi_error* error) noexcept {
  return guarded(error, [&] { the(server).started(rank, pid); });
}

upmi_status upmi_server_received(upmi_server* server, int rank, const void* bytes, size_t size,
                                 upmi_error* error) noexcept {
  return guarded(error, [&] {
    const void* const start = size == 0 ? "" : given(bytes, "the buffer");
    the(server).received(rank, {static_cast<const char*>(start), size});
  });
}

upmi_status upmi_server_closed(upmi_server* server, int rank, upmi_error* error) noexcept {
  return guarded(error, [&] { the(server).closed(rank); });
}

upmi_status upmi_server_exited(upmi_server* server, int rank, int wait_status,
                               upmi_error* error) noexcept {
  return guarded(error, [&] { the(server).exited(rank, wait_status); });
}

upmi_status upmi_server_advance(upmi_server* server, int64_t now_ms, upmi_error* error) noexcept {
  return guarded(error, [&] { the(server).advance(std::chrono::milliseconds{now_ms}); });
}

int upmi_server_timeout(const upmi_server* server) noexcept {
  return server != nullptr ? server->timeout() : -1;
}

upmi_status upmi_server_end(upmi_server* server, int status, const char* reason,
                            upmi_error* error) noexcept {
  return guarded(error, [&] { the(server).end(status, given(reason, "the reason")); });
}
