// Somebody else's PMI library, reached through dlopen.
#pragma once

#include <sys/types.h>
#include <upmi/plugin.h>

#include <atomic>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace upmi::plugins {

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

// What holds for every such library.
void describe_foreign_limits(upmi_job& job);

// For a call that may outlive the entries.
std::vector<std::pair<std::string, std::string>> copy_of(std::span<const upmi_entry> entries);

// Throws UPMI_ELAUNCHER unless a PMI function returned success.
void check_pmi(const char* function, int result);

}  // namespace upmi::plugins
