// What both drop-ins share: the one session of the process, and errors as PMI's numbers.
#pragma once

#include <functional>
#include <string_view>

#include "libupmi/base/failure.hpp"
#include "libupmi/client/session.hpp"
#include "plugins/simple/method.hpp"

namespace upmi::compat {

// Both APIs number their errors alike.
constexpr int success = 0;
constexpr int failure = -1;
constexpr int not_initialized = 1;
constexpr int invalid_argument = 3;

// Ends a call with this result, and prints nothing.
struct Result {
  int code;
};

template <class... Pointers>
void require(Pointers... pointers) {
  if ((!pointers || ...)) throw Result{invalid_argument};
}

// For an output that the caller need not want.
inline void give(int* out, int value) {
  if (out != nullptr) *out = value;
}

// `simple` is the table that speaks this API's wire. A repeated call changes nothing.
int initialize(const upmi_plugin& simple, const std::function<void(client::Session&)>& then);
bool is_initialized();
int finalize();
[[noreturn]] void abort_all(const upmi_plugin& simple, int code, const char* message);

// Runs `body` on the session. PMI has no place for an error's text, so that goes to stderr.
int with_session(const std::function<void(client::Session&)>& body);

// Copies what fits, with a NUL; false if that was not everything.
bool copy_out(std::string_view text, char* buffer, int capacity);

// A call that only returns one number, which `get` finds in the session.
template <class Getter>
int answer(int* out, const Getter& get) {
  return with_session([&](client::Session& session) {
    require(out);
    *out = get(session);
  });
}

// Null unless the session runs on the method `simple`, in that version of PMI.
plugins::simple::Method* simple_method(const client::Session& session, int version);

Failure unsupported(const client::Session& session, std::string_view what);

}  // namespace upmi::compat
