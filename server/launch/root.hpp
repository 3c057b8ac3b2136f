// Host 0 of a running job, on one host or many. It has the judge, and so the verdict.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "server/launch/user_side.hpp"
#include "server/supervisor/supervisor.hpp"

namespace upmi::launch {

// The output of the other hosts, which may still be on its way when the verdict is known.
struct RemoteOutput {
  std::function<void()> console_has_room = [] {};
  std::function<bool()> arrived = [] { return true; };
  std::function<std::optional<Cause>()> loss = [] { return std::nullopt; };
};

// Owns host 0's supervisor for one run, and is attached to the UserSide meanwhile. Used on the
// loop's thread.
class Root final : UserSide::Listener {
 public:
  using Supervisor = supervisor::Supervisor;

  // `user` and `job` must outlive the root. A job on one host needs no `hooks` and has no `remote`
  // output.
  Root(io::Loop& loop, UserSide& user, const Job& job, Supervisor::Setup setup,
       Supervisor::Hooks hooks = {}, RemoteOutput remote = {});
  Root(const Root&) = delete;
  Root& operator=(const Root&) = delete;
  ~Root() override { user_.detach(); }

  Supervisor& supervisor() { return supervisor_; }

  // Runs the job. Returns once the verdict may be printed: after the ranks' last output, or when
  // that output has stalled.
  Verdict await_verdict();
  // Returns once all output has been written, and the run is over on all hosts that are not lost.
  void await_end();

 private:
  void console_changed() override;
  void signalled(int signal, SignalRoute route) override;
  void front_lost(const Cause& cause) override;
  void child_exited() override { supervisor_.reap(); }
  bool has_verdict() const override { return verdict_.has_value(); }
  void ask_where(View view, InquiryService::TellWhere reply) override;

  Supervisor::Hooks with_own_hooks(Supervisor::Hooks hooks);
  void leave(Cause why);
  void hurry();
  void check_patience();
  void check_files();
  bool has_all_output() const { return supervisor_.output_passed_on() && remote_.arrived(); }
  bool is_all_written() const { return has_all_output() && console_.flushed(); }

  io::Loop& loop_;
  UserSide& user_;
  const Job& job_;
  RemoteOutput remote_;
  output::Console& console_;
  Supervisor supervisor_;
  std::map<std::uint32_t, InquiryService::TellWhere> replies_;  // By the query's serial.
  std::optional<Cause> leaving_;  // Set once the launcher has been told to exit.
  // From then on, a reader of the output may stall for as long as the ranks had to exit.
  std::optional<Duration> patience_ = job_.spec.rules.kill_after;
  // So may the ranks' own files, on all hosts.
  io::Timer file_patience_;
  Duration files_due_ = Duration::max();
  std::optional<Cause> file_loss_;
  std::optional<Verdict> verdict_;
};

}  // namespace upmi::launch
