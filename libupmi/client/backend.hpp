// One method, reached through its plugin table. Nothing it hands out points into the plugin,
// except the result of `get`.
#pragma once

#include <upmi/plugin.h>

#include <map>
#include <optional>
#include <span>
#include <string>

#include "libupmi/client/loader.hpp"
#include "libupmi/client/settings.hpp"

namespace upmi::client {

struct Job {
  int rank = 0;
  int size = 0;
  std::string name;
  std::size_t key_max = 0;
  std::size_t value_max = 0;
  std::string unsafe;
  bool hides_puts = false;
  bool prints_abort = false;
  bool prints_misses = false;
};

class Backend {
 public:
  // Loads the plugin unless `builtin` is given, and probes it.
  Backend(std::string name, std::string path, const upmi_plugin* builtin, Trace& trace);
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  ~Backend();

  void open(upmi_deadline deadline);

  const std::string& name() const { return name_; }
  const Job& job() const { return job_; }

  // The method's own object, for the drop-ins.
  void* state() const { return state_; }

  void exchange(std::span<const upmi_entry> entries, upmi_deadline deadline);

  // `key` is followed by a NUL. The result holds until the next call.
  std::optional<std::string_view> get(int owner, std::string_view key, upmi_deadline deadline);

  bool abort(int code, const char* message) noexcept;
  void finalize(upmi_deadline deadline);

 private:
  // With no other rank to tell, some launchers' libraries keep no store at all.
  bool keeps_own_puts() const { return job_.size == 1 && !job_.hides_puts; }

  std::string name_;
  std::string path_;
  std::optional<LoadedPlugin> loaded_;
  const upmi_plugin* table_;
  upmi_host host_{};
  void* state_ = nullptr;
  bool is_open_ = false;
  Job job_;
  std::map<std::string, std::string, std::less<>> own_puts_;
};

}  // namespace upmi::client
