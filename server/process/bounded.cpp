#include "server/process/bounded.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <memory>
#include <system_error>

#include "libupmi/base/processes.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "libupmi/base/waiting.hpp"

namespace upmi::process {
namespace {

// What the caller shares with the thread that reads.
struct PendingRead {
  // On a crowded host, a thread can wait seconds for a CPU. That is not being stuck.
  bool is_runnable() const {
    const long reader = tid;
    return reader == 0 || Stat(concat("self/task/", reader)).text(StatField::state) == "R";
  }

  std::atomic<long> tid = 0;
  std::promise<std::optional<std::string>> content;
};

std::optional<std::string> try_to_read(const std::string& path) try {
  return read_file(path);
} catch (const std::exception&) {
  return std::nullopt;
}

bool is_done(const std::future<std::optional<std::string>>& read, Duration within = {}) {
  return read.wait_for(within) == std::future_status::ready;
}

}  // namespace

std::optional<std::string> BoundedReader::read(const std::string& path) {
  std::erase_if(stuck_, [](const auto& each) { return is_done(each.second); });
  if (stuck_.contains(path) || stuck_.size() >= most_stuck) return std::nullopt;

  const auto pending = std::make_shared<PendingRead>();
  auto content = pending->content.get_future();
  try {
    run_detached([pending, path] {
      pending->tid = syscall(SYS_gettid);
      pending->content.set_value(try_to_read(path));
    });
  } catch (const std::system_error&) {
    // A job that has all the threads that its limits allow is still healthy, and needs the answer.
    return try_to_read(path);
  }
  const Duration patience = patience_ / (1 << stuck_.size());
  while (!is_done(content, patience) && pending->is_runnable()) {
  }
  if (is_done(content)) return content.get();
  stuck_.emplace(path, std::move(content));
  return std::nullopt;
}

std::string read_proc_bounded(int pid, const char* file) {
  thread_local BoundedReader reader;
  return reader.read(concat("/proc/", pid, '/', file)).value_or("");
}

}  // namespace upmi::process
