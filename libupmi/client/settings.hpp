// A caller's options, with the environment filling their gaps.
#pragma once

#include <upmi/upmi.h>

#include <chrono>
#include <shared_mutex>
#include <string>

#include "libupmi/base/text.hpp"

namespace upmi::client {

struct Settings {
  // Accepts null, and the options of older and newer headers.
  explicit Settings(const upmi_options* options);

  std::string methods;
  std::chrono::milliseconds timeout{UPMI_NO_TIMEOUT};
  void (*trace)(void* context, const char* line) = nullptr;
  void* trace_context = nullptr;
};

class Trace {
 public:
  Trace() = default;
  explicit Trace(const Settings& settings);

  bool is_on() const { return sink_ != nullptr; }
  void set_rank(int rank) { rank_ = rank; }

  // Once this has returned, no thread is in the program's trace function, or will be again.
  void stop();

  template <class... Pieces>
  void operator()(const Pieces&... pieces) const {
    if (is_on()) write(concat(pieces...));
  }

 private:
  void write(const std::string& line) const;

  void (*sink_)(void* context, const char* line) = nullptr;
  void* context_ = nullptr;
  int rank_ = -1;
  mutable std::shared_mutex stopping_;
  bool is_stopped_ = false;
};

}  // namespace upmi::client
