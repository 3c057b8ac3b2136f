#include "server/supervisor/postmortem.hpp"

#include <glob.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>

#include "libupmi/base/text.hpp"
#include "server/process/command.hpp"
#include "server/process/proc.hpp"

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

std::string newest_match(const std::string& pattern, std::time_t not_before) {
  glob_t found{};
  const std::unique_ptr<glob_t, decltype(&globfree)> owner(&found, globfree);
  glob(pattern.c_str(), 0, nullptr, &found);
  std::string newest;
  for (const char* path : std::span(found.gl_pathv, found.gl_pathc)) {
    struct stat status {};
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || status.st_mtime < not_before)
      continue;
    not_before = status.st_mtime;
    newest = path;
  }
  return newest;
}

struct Crash {
  int pid = 0;
  bool cores_are_off = false;
  bool has_dumped = false;  // A guess, where a wrapper hides it.
  std::string pattern;      // The kernel's core_pattern.

  bool is_piped() const { return pattern.starts_with('|') || pattern.starts_with('@'); }
};

Crash crash_of(int pid, std::optional<bool> dumped) {
  rlimit size{};
  const bool are_off = getrlimit(RLIMIT_CORE, &size) == 0 && size.rlim_cur == 0;
  return {pid, are_off, dumped.value_or(!are_off),
          std::string(trim(read_proc("sys/kernel/core_pattern")))};
}

Death describe_crash(const Crash& crash, std::string core_file) {
  const int pid = crash.pid;
  std::string_view pattern = crash.pattern;
  Death death{.pid = pid, .core_file = std::move(core_file), .text = concat("it was pid ", pid)};
  if (!death.core_file.empty()) {
    append(death.text, ", and its core file is ", printable(death.core_file));
  } else if (!crash.has_dumped) {
    append(death.text, ", and left no core file",
           crash.cores_are_off ? "; to get one, run ulimit -c unlimited first" : "");
  } else if (contains_any(pattern, {"systemd-coredump"})) {
    append(death.text, "; for its core file, run there: coredumpctl debug ", pid);
  } else if (crash.is_piped()) {
    append(death.text, ", and the kernel gives core files to ",
           printable(take_until(pattern, ' ').substr(1)));
  } else {
    append(death.text, "; look for a core file named like ", quote(pattern),
           pattern.starts_with('/') ? "" : " in the directory that it was in");
  }
  return death;
}

}  // namespace

Postmortem::Postmortem(io::Loop& loop, engine::Engine& engine, std::function<void()> on_found)
    : engine_(engine), on_found_(std::move(on_found)), began_(std::time(nullptr)), worker_(loop) {}

void Postmortem::examine(engine::ProcessId id, const Exit& exit) {
  const engine::Process& process = engine_.process(id);
  // A shell passes on the signal of the program inside it as a status.
  const bool is_passed_on = exit.signal == 0 && process.wrapped;
  const int signal = is_passed_on ? exit.code - signal_status_base : exit.signal;
  const int pid = is_passed_on ? process.speaker : process.pid;
  if (!is_crash_signal(signal)) return;
  const Crash crash = crash_of(pid, is_passed_on ? std::nullopt : std::optional(exit.dumped_core));
  engine_.examined(id, describe_crash(crash, ""));
  if (!crash.has_dumped || crash.is_piped()) return;

  const NamespacePlan& plan = engine_.roster().namespaces.at(process.id.nspace).plan;
  const auto search = [crash, directory = plan.programs.at(process.appnum).directory,
                       began = began_] {
    return newest_match(core_glob(crash.pattern, crash.pid, directory), began);
  };
  try {
    worker_.run(search, [this, id, crash, rank_pid = process.pid](std::future<std::string> found) {
      searches_.erase(rank_pid);
      // After a long search, `id` may stand for a process of a later spawn.
      if (engine_.process(id).pid == rank_pid)
        engine_.examined(id, describe_crash(crash, found.get()));
      on_found_();
    });
    searches_.insert(process.pid);
  } catch (const std::runtime_error&) {
    return;  // There is no thread to spare. The verdict says where to look.
  }
}

}  // namespace upmi::supervisor
