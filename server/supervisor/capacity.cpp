#include "server/supervisor/capacity.hpp"

#include <unistd.h>

#include <algorithm>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/process/descriptor_limit.hpp"
#include "server/process/proc.hpp"

namespace upmi::supervisor {
namespace {

// Linux has no more pids than this, and no more open files in a process.
constexpr rlim_t ceiling = rlim_t{1} << 30;

rlim_t kernel_setting(const char* name) {
  const std::string text = read_proc(concat("sys/kernel/", name));
  return parse_number<rlim_t>(trim(text)).value_or(ceiling);
}

}  // namespace

Machine this_machine() {
  rlimit processes{};
  rlimit files{};
  getrlimit(RLIMIT_NPROC, &processes);
  getrlimit(RLIMIT_NOFILE, &files);
  const rlim_t most_processes =
      std::min({ceiling, kernel_setting("pid_max"), kernel_setting("threads-max"),
                geteuid() == 0 ? ceiling : processes.rlim_cur});
  return {host_name(), static_cast<std::int64_t>(most_processes),
          static_cast<std::int64_t>(std::min(files.rlim_max, ceiling))};
}

std::int64_t descriptors_for(const JobSpec& spec, int ranks) {
  // The socket, libupmi's connection or a wrapped program's pidfd, two pipes or direct files, both
  // sides of the gate, other files, and a copy of standard input.
  const int each = (offers_pmi(spec.pmi) ? 2 : 0) + 2 + (offers_pmix(spec.pmi) ? 2 : 0) +
                   (spec.output.out_file.empty() && spec.output.directory.empty() ? 0 : 1) +
                   (spec.output.err_file.empty() ? 0 : 1) + (spec.stdin_rank == every_rank ? 1 : 0);
  constexpr int besides = 32;
  return std::int64_t{each} * ranks + besides;
}

void require_capacity(const JobSpec& spec, int ranks, const Machine& machine) {
  if (ranks == 0) return;
  const std::string what = concat(ranks, " ranks on ", printable(machine.name));
  if (ranks > machine.most_processes) {
    throw StartError(
        1, concat("cannot start ", what, ", which allows at most ", machine.most_processes,
                  " processes; start fewer, or raise that limit (ulimit -u, or the "
                  "kernel's pid_max and threads-max)"));
  }
  // This leaves room for those that are open before the ranks start, so that the figure is enough.
  constexpr int already_open = 64;
  const std::int64_t needed = descriptors_for(spec, ranks);
  if (needed > machine.most_descriptors) {
    throw process::too_few_descriptors(what, needed + already_open, machine.most_descriptors);
  }
}

}  // namespace upmi::supervisor
