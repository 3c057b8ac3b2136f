// The boundary between upmi and the module that holds libpmix. Each side may have a C++ runtime of
// its own, so only C types cross it, and no exception. Both come from one release.
#pragma once

#include <cstddef>

namespace upmi::pmix {
extern "C" {

struct Bytes {
  const char* data;
  std::size_t size;
};

// Called on libpmix's thread, before the rank is answered.
struct Listener {
  void* context;
  void (*connected)(void* context, int rank) noexcept;
  void (*finalized)(void* context, int rank) noexcept;
  void (*disconnected)(void* context, int rank) noexcept;
  void (*aborted)(void* context, int rank, int code, Bytes message) noexcept;
  void (*fence)(void* context, Bytes data) noexcept;
  void (*publish)(void* context, int rank, const char* service, const char* port) noexcept;
  void (*lookup)(void* context, int rank, const char* service) noexcept;
  void (*unpublish)(void* context, int rank, const char* service) noexcept;
};

// Needed only during start(). Every host that is listed has ranks, and a name of its own.
struct JobShape {
  const char* name;
  const char* directory;
  int size;
  const int* host_of_rank;
  int host_count;
  const char* const* host_names;
  int this_host;
  int program_count;
  const int* program_sizes;
  int port;  // To listen on, or 0 for any.
};

using AddVariable = void (*)(void* context, const char* variable) noexcept;

// A process gets one server. A result is null, or an error that lasts until the next call.
struct ModuleTable {
  const char* release;
  const char* (*start)(const JobShape* job, const Listener* listener) noexcept;
  const char* (*environment)(int rank, AddVariable add, void* context) noexcept;
  void (*release_fence)(Bytes data) noexcept;
  void (*answer_name)(int rank, bool succeeded, Bytes port) noexcept;
  void (*halt)() noexcept;  // The listener is not called again.
};

}  // extern "C"
}  // namespace upmi::pmix
