#include "server/look/stacks/python.hpp"

#include <fcntl.h>

#include <atomic>
#include <thread>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/io/loop.hpp"
#include "server/look/stacks/lent_memory.hpp"
#include "server/process/capture.hpp"
#include "server/process/program_path.hpp"

namespace upmi::look::stacks {
namespace {

// "    function (file:line)".
std::optional<StackFrame> parse_frame(std::string_view line) {
  const std::size_t open = line.find(" (");
  const std::size_t colon = line.rfind(':');
  if (open == line.npos || colon == line.npos || colon < open || !line.ends_with(')')) return {};
  const std::string_view file = line.substr(open + 2, colon - open - 2);
  return StackFrame{
      .function = std::string(trim(line.substr(0, open))),
      .file = std::string(file),
      .line = parse_number<int>(line.substr(colon + 1, line.size() - colon - 2)).value_or(0),
      .in_program = !contains_any(file, {"/site-packages/", "/dist-packages/", "/lib/python",
                                         "/lib64/python", "<frozen "})};
}

// Each thread begins with "Thread ID (state): NAME". Before Python 3.11, that is not the kernel's
// id.
PythonStacks parse_dump(std::string_view dump, int pid) {
  PythonStacks stacks;
  for (std::string_view line : split(dump, '\n')) {
    if (line.starts_with("Thread ")) {
      const bool is_main = line.ends_with("\"MainThread\"");
      take_until(line, ' ');
      const int tid = is_main ? pid : parse_number<int>(take_until(line, ' ')).value_or(0);
      stacks.by_thread.push_back({tid, {}});
    } else if (auto frame = parse_frame(line); frame && !stacks.by_thread.empty()) {
      stacks.by_thread.back().second.push_back(std::move(*frame));
    }
  }
  if (stacks.by_thread.size() == 1 && stacks.by_thread[0].first == 0)
    stacks.by_thread[0].first = pid;
  return stacks;
}

std::optional<std::string> run_py_spy(const std::string& py_spy, int pid, Duration end) try {
  const Duration left = end - io::monotonic_now();
  if (left <= Duration{}) return std::nullopt;
  // With --nonblocking it stops nothing, so it can leave nothing stopped.
  return process::capture(
      {py_spy, "dump", "--nonblocking", "--full-filenames", "--pid", concat(pid)}, left);
} catch (const std::exception&) {
  return std::nullopt;
}

bool may_read_memory(int pid) {
  return static_cast<bool>(
      Descriptor(open(concat("/proc/", pid, "/mem").c_str(), O_RDONLY | O_CLOEXEC)));
}

PythonStacks dump(const std::string& py_spy, int pid, int memory, Duration end) {
  const std::string host = host_name();
  std::optional<std::string> text;
  const auto run = [&] { text = run_py_spy(py_spy, pid, end); };
  if (memory >= 0 && !may_read_memory(pid)) run_with_lent_memory(pid, memory, run);
  // Also if that has failed: py-spy may have privileges of its own, which the filter takes away.
  if (!text) run();
  if (text) return parse_dump(*text, pid);
  if (io::monotonic_now() >= end) {
    return {.why_none = concat("py-spy had no time for all ranks on ", host,
                               "; ask for fewer, as with upmi where --ranks 0")};
  }
  return {.why_none = concat("py-spy failed on ", host,
                             "; to see why, run there: py-spy dump --pid ", pid)};
}

}  // namespace

AskPython::Answer ask_py_spy(const AskPython& question, const std::map<int, Descriptor>& memory) {
  const auto py_spy = process::find_program("py-spy", "", environment_variable("PATH"));
  // The job's own directory is no place to take it from.
  if (!py_spy || !py_spy->executable || !py_spy->path.starts_with('/')) {
    const PythonStacks none{
        .why_none =
            "for Python's frames, start the job with py-spy on its PATH (pip install py-spy)"};
    return AskPython::Answer(question.pids.size(), none);
  }
  AskPython::Answer answer(question.pids.size());
  const Duration end = io::monotonic_now() + question.limit;
  std::atomic<std::size_t> next = 0;
  const auto serve = [&] {
    for (std::size_t i = next++; i < answer.size(); i = next++) {
      const auto lent = memory.find(question.pids[i]);
      answer[i] =
          dump(py_spy->path, question.pids[i], lent == memory.end() ? -1 : lent->second.get(), end);
    }
  };
  std::vector<std::jthread> workers(std::min<std::size_t>(answer.size(), 4 * usable_cpus()));
  for (std::jthread& worker : workers) worker = std::jthread(serve);
  workers.clear();
  return answer;
}

}  // namespace upmi::look::stacks
