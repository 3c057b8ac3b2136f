// Makes a plugin table from a class whose members mirror the entries, and throw on failure.
#pragma once

#include <upmi/plugin.h>

#include <optional>
#include <span>
#include <string_view>

#include "libupmi/base/failure.hpp"

namespace upmi::plugins {

inline std::string_view view(upmi_text text) { return {text.data, text.size}; }
inline upmi_text as_text(std::string_view text) { return {text.data(), text.size()}; }

// `options` are further arguments for the constructor.
template <class Method, auto... options>
constexpr upmi_plugin table_for() {
  upmi_plugin table{.version = UPMI_PLUGIN_VERSION, .size = sizeof(upmi_plugin)};
  if constexpr (requires { &Method::probe; }) {
    table.probe = [](const upmi_host* host, upmi_error* error) {
      return guarded(error, [&] { Method::probe(*host); });
    };
  }
  table.open = [](const upmi_host* host, upmi_deadline deadline, void** state, upmi_job* job,
                  upmi_error* error) {
    return guarded(error, [&] { *state = new Method(*host, deadline, *job, options...); });
  };
  table.exchange = [](void* state, const upmi_entry* entries, size_t count, upmi_deadline deadline,
                      upmi_error* error) {
    return guarded(error, [&] {
      static_cast<Method*>(state)->exchange({entries, count}, deadline);
    });
  };
  table.get = [](void* state, int owner, upmi_text key, upmi_deadline deadline, upmi_text* value,
                 upmi_error* error) {
    return guarded(error, [&] {
      const auto found = static_cast<Method*>(state)->get(owner, view(key), deadline);
      if (!found) return UPMI_ENOTFOUND;
      *value = as_text(*found);
      return UPMI_OK;
    });
  };
  table.abort = [](void* state, int code, const char* message, upmi_error* error) {
    return guarded(error, [&] { static_cast<Method*>(state)->abort(code, message); });
  };
  table.finalize = [](void* state, upmi_deadline deadline, upmi_error* error) {
    return guarded(error, [&] { static_cast<Method*>(state)->finalize(deadline); });
  };
  table.close = [](void* state) { delete static_cast<Method*>(state); };
  return table;
}

// The exit status that stands for an abort's code: a failure must not read as success.
constexpr int exit_status(int code) { return code != 0 && (code & 0xff) == 0 ? 1 : code & 0xff; }

}  // namespace upmi::plugins
