// Host 0 of a running job, on one host or many. It has the console, and delivers the verdict.
#pragma once

#include <functional>
#include <optional>

#include "server/job/report.hpp"
#include "server/launch/inquiry_desk.hpp"
#include "server/output/console.hpp"
#include "server/supervisor/supervisor.hpp"

namespace upmi::launch {

// The output of the other hosts, which may still be on its way when the verdict is known.
struct RemoteOutput {
  std::function<void()> console_has_room = [] {};
  std::function<bool()> arrived = [] { return true; };
  std::function<std::optional<Cause>()> loss = [] { return std::nullopt; };
};

// Owns the console and host 0's supervisor, for one run. Used on the loop's thread.
class Root {
 public:
  using Supervisor = supervisor::Supervisor;

  // `job` must outlive the root. A job on one host needs no `hooks` and has no `remote` output.
  Root(io::Loop& loop, const Job& job, Supervisor::Setup setup, Supervisor::Hooks hooks = {},
       RemoteOutput remote = {});

  Supervisor& supervisor() { return supervisor_; }
  output::Sink& console() { return console_; }

  void signalled(int signal, SignalRoute route);
  void front_lost();

  // Runs the job to its end, prints the verdict and writes the report. Returns the job's status.
  int finish(ReportFile& report);

 private:
  Supervisor::Hooks with_own_hooks(Supervisor::Hooks hooks);
  JobListing listing() const;
  void ask_where(View view, std::function<void(WhereAnswer)> reply);
  void console_changed();
  void leave(Cause why);
  void hurry();
  void check_patience();
  void check_files();
  bool has_all_output() const { return supervisor_.output_passed_on() && remote_.arrived(); }

  io::Loop& loop_;
  const Job& job_;
  RemoteOutput remote_;
  output::Console console_;
  Supervisor supervisor_;
  Duration began_ = io::monotonic_now();
  InquiryDesk desk_;
  std::map<std::uint32_t, std::function<void(WhereAnswer)>> replies_;  // By the query's serial.
  std::optional<Cause> leaving_;  // Set once the launcher has been told to exit.
  // From then on, a reader of the output may stall for as long as the ranks had to exit.
  std::optional<Duration> patience_ = job_.spec.rules.kill_after;
  // So may the ranks' own files, on all hosts.
  io::Timer file_patience_;
  Duration files_due_ = Duration::max();
  std::optional<Cause> file_loss_;
  std::optional<Verdict> verdict_;
};

// Does for a job that never got a Root what finish() does for others.
int deliver_failed_start(const Job& job, ReportFile& report, const std::exception& error);

}  // namespace upmi::launch
