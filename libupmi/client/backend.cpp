#include "libupmi/client/backend.hpp"

#include <cstring>

#include "libupmi/base/waiting.hpp"
#include "libupmi/wire/value.hpp"
#include "plugins/common/table.hpp"

namespace upmi::client {
namespace {

// Calls an entry, and throws its error unless that is `tolerated`.
template <upmi_status tolerated = UPMI_OK, class Entry, class... Arguments>
bool call(Entry entry, Arguments... arguments) {
  upmi_error error;
  error.text[0] = '\0';
  const upmi_status status = entry(arguments..., &error);
  if (status == UPMI_OK) return true;
  if (status == tolerated) return false;
  const std::string_view text(error.text, strnlen(error.text, sizeof error.text));
  throw Failure(status, text.empty() ? "the method failed without a reason" : text);
}

Job checked_copy(const upmi_job& job) {
  if (job.rank < 0 || job.rank >= job.rank_count) {
    throw Failure(UPMI_ELAUNCHER, "the launcher calls this rank ", job.rank, " of ",
                  job.rank_count);
  }
  if (job.key_max < wire::value::min_key_limit || job.value_max < wire::value::min_value_limit) {
    throw Failure(UPMI_ELAUNCHER, "the launcher carries keys of ", job.key_max,
                  " bytes and values of ", job.value_max, "; libupmi needs ",
                  wire::value::min_key_limit, " and ", wire::value::min_value_limit);
  }
  return {.rank = job.rank,
          .size = job.rank_count,
          .name = job.name != nullptr ? job.name : "",
          .key_max = job.key_max,
          .value_max = job.value_max,
          .unsafe = job.unsafe != nullptr ? job.unsafe : "",
          .hides_puts = (job.flags & UPMI_JOB_HIDES_PUTS) != 0,
          .prints_abort = (job.flags & UPMI_JOB_PRINTS_ABORT) != 0,
          .prints_misses = (job.flags & UPMI_JOB_PRINTS_MISSES) != 0};
}

void trace_for_plugin(void* trace, const char* line) noexcept {
  guarded(nullptr, [&] { (*static_cast<Trace*>(trace))(line); });
}

}  // namespace

Backend::Backend(std::string name, std::string path, const upmi_plugin* builtin, Trace& trace)
    : name_(std::move(name)), path_(std::move(path)), table_(builtin) {
  if (builtin == nullptr) table_ = &loaded_.emplace(name_, path_).table();
  host_ = {.size = sizeof host_,
           .path = path_.empty() ? nullptr : path_.c_str(),
           .trace = trace.is_on() ? trace_for_plugin : nullptr,
           .trace_context = &trace};
  if (table_->probe != nullptr) call(table_->probe, &host_);
}

Backend::~Backend() {
  if (is_open_) table_->close(state_);
}

void Backend::open(upmi_deadline deadline) {
  upmi_job job{.size = sizeof job};
  is_open_ = call(table_->open, &host_, deadline, &state_, &job);
  job_ = checked_copy(job);
}

void Backend::exchange(std::span<const upmi_entry> entries, upmi_deadline deadline) {
  if (keeps_own_puts()) {
    for (const upmi_entry& entry : entries) own_puts_[entry.key.data] = plugins::view(entry.value);
  }
  if (table_->exchange != nullptr) {
    call(table_->exchange, state_, entries.data(), entries.size(), deadline);
    return;
  }
  for (const upmi_entry& entry : entries) call(table_->put, state_, &entry, deadline);
  call(table_->barrier, state_, deadline);
}

std::optional<std::string_view> Backend::get(int owner, std::string_view key,
                                             upmi_deadline deadline) {
  if (keeps_own_puts()) {
    if (const auto own = own_puts_.find(key); own != own_puts_.end()) return own->second;
    if (owner != UPMI_ANY_RANK) return std::nullopt;
  }
  // The built-in methods see to this themselves, and only when they wait.
  std::optional<Uncancellable> uncancellable;
  if (loaded_) uncancellable.emplace();
  upmi_text value{};
  if (!call<UPMI_ENOTFOUND>(table_->get, state_, owner, plugins::as_text(key), deadline, &value)) {
    return std::nullopt;
  }
  return plugins::view(value);
}

bool Backend::abort(int code, const char* message) noexcept {
  upmi_error unused{};
  return table_->abort(state_, code, message, &unused) == UPMI_OK;
}

void Backend::finalize(upmi_deadline deadline) { call(table_->finalize, state_, deadline); }

}  // namespace upmi::client
