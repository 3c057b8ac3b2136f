// Reads a file that may block, without holding up the event loop for long.
//
// /proc/PID/maps, environ and cmdline wait for the process's mmap lock. A rank that is stuck in a
// page fault on a hung file system can hold that lock for ever.
#pragma once

#include <chrono>
#include <future>
#include <map>
#include <optional>
#include <string>

#include "libupmi/base/duration.hpp"

namespace upmi::process {

// Runs each read on a new thread, and abandons the thread if the read is stuck. It owns only the
// list of the reads that are still stuck, and is for use by one thread.
//
// Each stuck read halves the patience for the next. So however many ranks are stuck, they cost the
// caller twice the patience and `most_stuck` threads in all.
class BoundedReader {
 public:
  static constexpr std::size_t most_stuck = 4;

  explicit BoundedReader(Duration patience = std::chrono::seconds{1}) : patience_(patience) {}

  // Returns nullopt if the read fails or is stuck. It does so at once while an earlier read of the
  // same path is stuck, or while `most_stuck` reads are.
  std::optional<std::string> read(const std::string& path);

 private:
  Duration patience_;
  std::map<std::string, std::future<std::optional<std::string>>> stuck_;  // By path.
};

// /proc/PID/FILE, through the calling thread's BoundedReader. Empty if it is not to be had.
std::string read_proc_bounded(int pid, const char* file);

}  // namespace upmi::process
