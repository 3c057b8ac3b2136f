// What the methods libpmi and libpmi2 share: somebody else's PMI library, reached through dlopen.
#pragma once

#include <sys/types.h>
#include <upmi/plugin.h>

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "libupmi/base/launch.hpp"
#include "libupmi/base/waiting.hpp"
#include "plugins/common/table.hpp"

namespace upmi::plugins {

using Puts = std::vector<std::pair<std::string, std::string>>;

// Our drop-ins define this, so that libupmi never takes itself for a launcher's library.
constexpr const char* drop_in_marker = "upmi_drop_in";

// It is never unloaded: such libraries leave threads and exit handlers behind.
// Every failure here is UPMI_ENOMETHOD.
class ForeignLibrary {
 public:
  explicit ForeignLibrary(std::string path);

  const std::string& path() const { return path_; }
  bool has(const char* symbol) const;

  // Makes global the one library, among those loaded with this, that defines `symbol`, if any.
  void expose_library_of(const char* symbol) const;

  // Converts to whichever function pointer it initialises.
  struct Symbol {
    void* address;
    template <class Function>
    operator Function*() const {  // NOLINT(google-explicit-constructor)
      return reinterpret_cast<Function*>(address);
    }
  };
  Symbol operator[](const char* name) const;
  // Gives a null pointer if the library lacks `name`.
  Symbol optional(const char* name) const;

  // Slurm's libraries claim success anywhere, so compare their answer with the environment's.
  void require_advertised_place(int rank, int size) const;

 private:
  std::string path_;
  void* handle_;
};

// Such a library keeps one connection for the process, and cannot make another.
class OnlyConnection {
 public:
  constexpr explicit OnlyConnection(const char* method) : method_(method) {}

  // With `uses_pmi_fd`, the library may write to whatever that names, so these check it too.
  void require_available(bool uses_pmi_fd = true) const;
  void take(bool uses_pmi_fd = true);
  // Before each later call.
  void require_intact() const;

 private:
  const char* method_;
  std::atomic<bool> taken_{false};
  int socket_ = -1;
  ino_t identity_ = 0;
};

// Throws UPMI_ELAUNCHER unless a PMI function returned success.
void check_pmi(const char* function, int result);

// The method that runs on `Library`, which wraps the functions of libpmi or libpmi2.
//
// Those functions take no deadline, so a call may be left behind on a thread of its own. Each call
// therefore shares the Library, and has copies of its arguments.
template <class Library>
class ForeignMethod {
 public:
  static void probe(const upmi_host& host) { Library::probe(host); }

  ForeignMethod(const upmi_host& host, upmi_deadline deadline, upmi_job& job)
      : library_(std::make_shared<Library>(host)) {
    library_->job = job;
    call_foreign(deadline, [library = library_] { library->join(); });
    job = library_->job;
    // The PMI-1 wire behind some libraries cannot carry the first two; Cray's, the rest.
    job.unsafe = " \\/;=";
    if (cray_evidence() != nullptr) job.flags = UPMI_JOB_PRINTS_MISSES;
  }

  void exchange(std::span<const upmi_entry> entries, upmi_deadline deadline) {
    Puts puts;
    puts.reserve(entries.size());
    for (const upmi_entry& entry : entries) puts.emplace_back(entry.key.data, entry.value.data);
    call(deadline, [puts = std::move(puts)](Library& library) { library.exchange(puts); });
  }

  // These libraries do not tell a miss from any other failure.
  std::optional<std::string_view> get(int owner, std::string_view key, upmi_deadline deadline) {
    call(deadline, [owner, key = std::string(key)](Library& library) {
      library.found = library.fetch(owner, key);
    });
    if (!library_->found) return std::nullopt;
    return library_->value.data();
  }

  void abort(int code, const char* message) {
    Library::connection.require_intact();
    library_->abort_job(exit_status(code), message);
  }

  void finalize(upmi_deadline deadline) {
    call(deadline, [](Library& library) { library.leave(); });
  }

 private:
  void call(upmi_deadline deadline, std::function<void(Library&)> body) {
    Library::connection.require_intact();
    call_foreign(deadline, [library = library_, body = std::move(body)] { body(*library); });
  }

  std::shared_ptr<Library> library_;
};

}  // namespace upmi::plugins
