#include "libupmi/client/settings.hpp"

#include <unistd.h>

#include <algorithm>
#include <mutex>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/launch.hpp"
#include "libupmi/base/options.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/waiting.hpp"

namespace upmi::client {
namespace {

upmi_options known_part(const upmi_options* given) {
  upmi_options options = UPMI_OPTIONS_INIT;
  if (given == nullptr) return options;
  if (!has_plausible_size(*given, sizeof given->size)) {
    throw Failure(UPMI_EINVAL, "upmi_options.size is not set; start from UPMI_OPTIONS_INIT");
  }
  return overlay(options, *given, "libupmi");
}

std::chrono::milliseconds timeout_from_environment() {
  const auto text = environment_variable("UPMI_TIMEOUT");
  if (!text) return std::chrono::milliseconds(UPMI_NO_TIMEOUT);
  if (const auto duration = parse_duration(*text); duration && duration->count() > 0) {
    return std::chrono::ceil<std::chrono::milliseconds>(*duration);
  }
  throw Failure(UPMI_EINVAL, "UPMI_TIMEOUT is ", quote(*text),
                ", not a positive duration such as 500ms, 30s or 5m; unset it for no limit");
}

void trace_to_stderr(void* /*context*/, const char* line) {
  const SigpipeShield shield;
  write_all(STDERR_FILENO, concat("libupmi: ", line, '\n'));
}

}  // namespace

Settings::Settings(const upmi_options* options) {
  const upmi_options given = known_part(options);
  methods = given.methods != nullptr ? given.methods : "";
  if (methods.empty()) methods = trusted_variable("UPMI_METHODS").value_or("");
  timeout = std::chrono::milliseconds(given.timeout_ms);
  if (given.timeout_ms == UPMI_DEFAULT_TIMEOUT) timeout = timeout_from_environment();
  trace = given.trace;
  trace_context = given.trace_context;
  if (trace == nullptr && environment_variable("UPMI_DEBUG").value_or("0") != "0") {
    trace = trace_to_stderr;
  }
}

Trace::Trace(const Settings& settings) : sink_(settings.trace), context_(settings.trace_context) {
  if (!is_on()) return;
  if (const auto launch = advertised_launch()) rank_ = launch->rank.value_or(-1);
}

void Trace::stop() {
  const std::lock_guard lock(stopping_);
  is_stopped_ = true;
}

void Trace::write(const std::string& line) const {
  const Uncancellable uncancellable;
  const std::shared_lock lock(stopping_);
  if (is_stopped_) return;
  sink_(context_, (rank_ < 0 ? line : concat("rank ", rank_, ": ", line)).c_str());
}

}  // namespace upmi::client
