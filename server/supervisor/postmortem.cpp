#include "server/supervisor/postmortem.hpp"

#include <glob.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>

#include "libupmi/base/text.hpp"
#include "server/look/crash_place.hpp"
#include "server/process/command.hpp"
#include "server/process/proc.hpp"
#include "server/supervisor/limits.hpp"

namespace upmi::supervisor {
namespace {

std::string literal_for_glob(std::string_view text) {
  std::string escaped;
  for (const char letter : text)
    append(escaped, contains_any("\\*?[", {{&letter, 1}}) ? "\\" : "", letter);
  return escaped;
}

// What the kernel puts for any other "%" is not known here.
std::string core_glob(std::string_view pattern, int pid, const std::string& directory) {
  std::string glob =
      pattern.starts_with('/') ? "" : literal_for_glob(process::absolute(directory)) + '/';
  const bool has_pid = contains_any(pattern, {"%p"});
  while (!pattern.empty()) {
    glob += literal_for_glob(take_until(pattern, '%'));
    if (pattern.empty()) break;
    glob += pattern[0] == 'p' ? concat(pid) : pattern[0] == '%' ? "%" : "*";
    pattern.remove_prefix(1);
  }
  const bool adds_pid = read_proc("sys/kernel/core_uses_pid") == "1\n";
  return adds_pid && !has_pid ? concat(glob, '.', pid) : glob;
}

// The newest comes first.
std::vector<std::string> matches_since(const std::string& pattern, std::time_t not_before) {
  glob_t found{};
  const std::unique_ptr<glob_t, decltype(&globfree)> owner(&found, globfree);
  glob(pattern.c_str(), 0, nullptr, &found);
  std::multimap<std::time_t, std::string, std::greater<>> by_age;
  for (const char* path : std::span(found.gl_pathv, found.gl_pathc)) {
    struct stat status {};
    if (stat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_mtime >= not_before)
      by_age.emplace(status.st_mtime, path);
  }
  std::vector<std::string> paths;
  paths.reserve(by_age.size());
  for (auto& [time, path] : by_age) paths.push_back(std::move(path));
  return paths;
}

constexpr std::string_view tracing_advice =
    "; to see where it crashed, run the job with --trace-crashes";

// A rank often fails for want of a worker, such as one of a DataLoader's.
Death crash_of_helper(const TracedCrashes::Crash& crash) {
  return {.pid = crash.pid,
          .text = concat("before that, a process that it had started (pid ", crash.pid,
                         ") died of ", describe_signal(crash.signal)),
          .place = crash.reading.place};
}

}  // namespace

// What is known so far of one crash.
struct Postmortem::Crash {
  engine::ProcessId id = 0;
  int rank_pid = 0;
  int pid = 0;  // Of the program, which may be inside a wrapper.
  int signal = 0;
  bool cores_are_off = false;
  bool may_turn_cores_on = false;  // The hard limit allows ulimit -c unlimited.
  bool has_dumped = false;         // A guess, where a wrapper hides it.
  std::string pattern = std::string(trim(read_proc("sys/kernel/core_pattern")));
  look::Instant noticed = look::now();
  look::CrashReading reading;

  bool is_piped() const { return pattern.starts_with('|') || pattern.starts_with('@'); }

  std::string describe_core() const {
    if (!reading.core_file.empty()) return ", and its core file is " + printable(reading.core_file);
    if (!has_dumped) return ", and left no core file";
    if (reading.other_pid != 0)
      return concat(", and the core file of pid ", reading.other_pid, " has replaced its own");
    if (contains_any(pattern, {"systemd-coredump"}))
      return concat("; for its core file, run there: coredumpctl debug ", pid);
    if (std::string_view words = pattern; is_piped())
      return ", and the kernel gives core files to " + printable(take_until(words, ' ').substr(1));
    return concat("; look for a core file named like ", quote(pattern),
                  pattern.starts_with('/') ? "" : " in the directory that it was in");
  }

  // How to get the place, or the rest of it.
  std::string advice(bool is_traced) const {
    std::string text;
    if (!reading.why_unknown.empty()) {
      text = "; cannot tell the line: " + printable(reading.why_unknown);
    } else if (look::lacks_debug_information(reading.place)) {
      text = "; to get lines, compile it with -g";
    }
    if (!reading.place.frames.empty()) return text;
    const bool suggests_tracing = !is_traced && is_fault_signal(signal);
    if (suggests_tracing) text += tracing_advice;
    if (!cores_are_off || !may_turn_cores_on || has_dumped) return text;
    return text + (suggests_tracing ? ", or run ulimit -c unlimited first"
                                    : "; to get a core file, run ulimit -c unlimited first");
  }
};

Postmortem::Postmortem(io::Loop& loop, engine::Engine& engine, bool traces_crashes,
                       std::function<void()> on_found)
    : engine_(engine), on_found_(std::move(on_found)), began_(std::time(nullptr)), worker_(loop) {
  if (traces_crashes) traced_.emplace(loop, engine_, worker_, reader_, on_found_);
}

void Postmortem::examine(engine::ProcessId id, const Exit& exit) {
  const engine::Process& process = engine_.process(id);
  auto traced = traced_ ? traced_->take(process, exit) : std::nullopt;
  if (traced && !traced->explains_exit) {
    if (!process.death) engine_.examined(id, crash_of_helper(*traced));
    traced.reset();
  }
  const auto [pid, signal] = traced ? engine::Process::FatalSignal{traced->pid, traced->signal}
                                    : process.fatal_signal(exit);
  if (const int reported = exit.code - signal_status_base;
      signal == 0 && !traced_ && is_fault_signal(reported)) {
    engine_.examined(id, {.text = concat("that is a shell's status for a program that died of ",
                                         describe_signal(reported), tracing_advice)});
  }
  if (!is_crash_signal(signal)) return;

  Crash crash{.id = id, .rank_pid = process.pid, .pid = pid, .signal = signal};
  rlimit size{};
  crash.cores_are_off = getrlimit(RLIMIT_CORE, &size) == 0 && size.rlim_cur == 0;
  crash.may_turn_cores_on = size.rlim_max == RLIM_INFINITY;
  crash.has_dumped = pid == process.pid ? exit.dumped_core : !crash.cores_are_off;
  if (traced) crash.reading = std::move(traced->reading);
  tell(crash);
  if (crash.has_dumped && !crash.is_piped()) search(crash);
}

void Postmortem::tell(const Crash& crash) {
  // After a long search, the id may stand for a process of a later spawn.
  if (engine_.process(crash.id).pid != crash.rank_pid) return;
  engine_.examined(crash.id, {.pid = crash.pid,
                              .core_file = crash.reading.core_file,
                              .text = concat("it was pid ", crash.pid, crash.describe_core(),
                                             crash.advice(traced_.has_value())),
                              .place = crash.reading.place});
}

// Runs one step of a search on the worker.
template <class Task, class OnDone>
void Postmortem::delegate(const Crash& crash, look::Instant deadline, Task task, OnDone on_done) {
  try {
    worker_.run(std::move(task), [this, rank_pid = crash.rank_pid, on_done](auto result) {
      searches_.erase(rank_pid);
      on_done(result.get());
      on_found_();
    });
    searches_[crash.rank_pid] = deadline;
  } catch (const std::runtime_error&) {
    return;  // There is no thread to spare. The verdict says where to look.
  }
}

void Postmortem::search(const Crash& crash) {
  const engine::Process& process = engine_.process(crash.id);
  const NamespacePlan& plan = engine_.roster().namespaces.at(process.id.nspace).plan;
  delegate(
      crash, crash.noticed + limits::postmortem,
      [crash, directory = plan.programs.at(process.appnum).directory, began = began_] {
        return matches_since(core_glob(crash.pattern, crash.pid, directory), began);
      },
      [this, crash](const std::vector<std::string>& found) { read_core(crash, found); });
}

void Postmortem::read_core(const Crash& crash, const std::vector<std::string>& candidates) {
  if (candidates.empty()) return;
  const look::Instant deadline = crash.noticed + limits::crash_reading;
  delegate(
      crash, crash.noticed + limits::crash_answer,
      [reader = reader_, pid = crash.pid, candidates, deadline] {
        return reader->read_core(pid, candidates, deadline);
      },
      [this, crash](look::CrashReading from_core) {
        Crash known = crash;
        if (!crash.reading.place.frames.empty()) {
          from_core.place = crash.reading.place;
          from_core.why_unknown = crash.reading.why_unknown;
        }
        known.reading = std::move(from_core);
        tell(known);
      });
}

bool Postmortem::is_searching_for(int pid) const {
  const auto found = searches_.find(pid);
  return found != searches_.end() && look::now() < found->second;
}

bool Postmortem::is_searching() const {
  return std::ranges::any_of(searches_, [](const auto& each) { return look::now() < each.second; });
}

}  // namespace upmi::supervisor
