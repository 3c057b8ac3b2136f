#include "server/launch/setup.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <future>
#include <numeric>
#include <thread>
#include <unordered_set>

#include "libupmi/base/text.hpp"
#include "server/hosts/slurm_tasks.hpp"
#include "server/io/input_reader.hpp"
#include "server/launch/front.hpp"
#include "server/mpi/needs.hpp"
#include "server/mpi/offer.hpp"
#include "server/mpi/torch.hpp"
#include "server/output/pattern.hpp"
#include "server/supervisor/capacity.hpp"

namespace upmi::launch {
namespace {

std::optional<Terminal> terminal_on(int fd) {
  if (isatty(fd) == 0) return std::nullopt;
  winsize size{};
  ioctl(fd, TIOCGWINSZ, &size);
  return Terminal{size.ws_row, size.ws_col};
}

// The console opens the file only when the other hosts are already starting their ranks.
void require_writable(const std::string& path) {
  const std::string folder = path.substr(0, path.rfind('/') + 1) + '.';
  const bool is_folder = access(concat(path, "/.").c_str(), F_OK) == 0;
  const bool can_write =
      access(path.c_str(), W_OK) == 0 || (errno == ENOENT && access(folder.c_str(), W_OK) == 0);
  if (can_write && !is_folder) return;
  const int error = is_folder ? EISDIR : errno;
  throw UsageError(
      concat(SystemError("create " + quote(path), error).what(), "; name another file"));
}

JobSpec examine_files(JobSpec spec) {
  for (const std::string& pattern : {spec.output.out_file, spec.output.err_file}) {
    if (const auto path = output::file_of_whole_job(pattern)) require_writable(*path);
  }
  spec.pmi = mpi::choose_offer(spec.programs, spec.pmi);
  if (spec.rules.asks_deadlock_timeout || spec.rules.asks_wait_timeout) {
    for (Program& program : spec.programs) program.is_solitary = mpi::is_solitary(program);
  }
  return spec;
}

// The files may lie on a file system that hangs, and there is no engine yet to keep --timeout. The
// caller forks next, so it cannot have an io::Worker, whose thread would stay.
JobSpec examine_files_in_time(JobSpec spec) {
  const std::optional<Duration> timeout = spec.rules.timeout;
  if (!timeout) return examine_files(std::move(spec));
  const std::string program = quote(spec.programs.front().argv.front());
  std::packaged_task<JobSpec(JobSpec)> task(examine_files);
  std::future<JobSpec> result = task.get_future();
  std::thread thread(std::move(task), std::move(spec));
  // A short limit is left to the engine if possible, which gives a full verdict and a report.
  constexpr Duration least_wait = std::chrono::seconds{5};
  if (result.wait_for(std::max(*timeout, least_wait)) == std::future_status::ready) {
    thread.join();
    return result.get();
  }
  thread.detach();
  throw StartError(timeout_status,
                   concat("timed out after ", format_duration(*timeout),
                          " (--timeout), before any rank had started; check the file systems of ",
                          program, " and of the output"));
}

}  // namespace

Job make_job(JobSpec spec, Placed placed) {
  Job job{.spec = examine_files_in_time(std::move(spec)),
          .placement = std::move(placed.placement),
          .out_terminal = terminal_on(STDOUT_FILENO),
          .err_terminal = terminal_on(STDERR_FILENO),
          .slots = std::move(placed.slots)};
  const std::int64_t all_slots =
      std::accumulate(job.slots.begin(), job.slots.end(), std::int64_t{});
  job.universe = job.spec.universe > 0
                     ? job.spec.universe
                     : static_cast<int>(std::min<std::int64_t>(all_slots, max_ranks));
  give_fresh_keys(job);
  const std::optional<int> reader = job.spec.stdin_rank;
  job.copies_input = reader == every_rank ||
                     (reader && job.spec.recovery.max_restarts > 0 && !io::input_is_seekable());
  return job;
}

void fit_to_hosts(Job& job, const std::vector<std::string>& labels,
                  const std::vector<Machine>& machines) {
  std::unordered_set<std::string_view> in_use;
  bool all_differ = true;
  for (int host = 0; host < std::ssize(machines); ++host) {
    const int ranks = job.placement.count_on(host);
    supervisor::require_capacity(job.spec, ranks, machines[host]);
    if (ranks > 0) all_differ &= in_use.insert(machines[host].name).second;
    job.machine_names.push_back(machines[host].name);
    if (offers_pmix(job.spec.pmi)) {
      job.host_names.push_back(job.slots.at(host) > 0 ? machines[host].name : "");
    }
  }
  if (job.spec.torch) {
    job.rendezvous = mpi::choose_rendezvous(job.placement, machines);
    job.rendezvous.run_id = job.name;
  }
  job.slurm_variables =
      slurm_job_variables(job.placement, all_differ ? labels : std::span<const std::string>());
}

std::optional<int> fork_root_supervisor(const Job& job, ReportFile& report, bool adopts_orphans) {
  const auto status = fork_supervisor({job.spec.stdin_rank.has_value(), adopts_orphans});
  if (status && !report.has_report()) {
    report.write_stand_in(job, {CauseKind::launcher_failed, *status,
                                "the supervisor ended without a verdict", host_name()});
  }
  return status;
}

}  // namespace upmi::launch
