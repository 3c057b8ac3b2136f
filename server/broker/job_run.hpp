// A running job as one broker sees it: joins its supervisor to the brokers below it.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "server/broker/links.hpp"
#include "server/broker/protocol.hpp"
#include "server/io/pipe_writer.hpp"
#include "server/job/report.hpp"
#include "server/supervisor/supervisor.hpp"

namespace upmi::broker {

// What lies above differs: the root has the console, and a branch has a parent.
class JobRun : public LinkUser {
 public:
  struct Setup {
    io::Loop& loop;
    Links& links;
    Job job;
    supervisor::Workplace workplace;
    std::function<void(int pid, const Exit&)> other_child_exited;
  };

  void receive(int peer, std::string_view bytes) final;
  void lose(int peer, std::string_view why) final;
  void notice(std::string_view text) final;

  virtual void signalled(int signal, SignalRoute route) = 0;
  virtual void front_lost() = 0;
  void reap() { supervisor().reap(); }

  // Runs the job to its end, and returns this broker's status.
  virtual int finish(ReportFile& report) = 0;

 protected:
  using Supervisor = supervisor::Supervisor;

  explicit JobRun(Setup setup) : setup_(std::move(setup)) {}

  virtual Supervisor& supervisor() = 0;
  virtual output::Sink& sink() = 0;
  virtual void from_parent(Downward&& /*message*/) {}
  virtual void lose_parent(const Cause& /*cause*/) {}
  // The rank that reads standard input has taken the last piece.
  virtual void input_taken() = 0;

  const TreePosition& position() const { return setup_.links.position(); }
  // `input` is for the rank that reads standard input, if it runs here.
  Supervisor::Setup supervisor_setup(Descriptor input) const;
  Supervisor::Hooks supervisor_hooks();

  // The host of the rank that reads standard input, if any rank does.
  std::optional<int> input_host() const;
  // Returns the launcher's own input, or else the rank's end of a pipe that route_input() fills.
  Descriptor open_input();
  void route_input(Input input);

  // Gives the children credit for the output that the sink has taken.
  void repay_children();
  bool children_are_done() const;

  Setup setup_;
  std::optional<Cause> output_loss_;  // Why some output from below never came.

 private:
  Cause explain_loss(int peer, std::string_view why) const;
  void from_child(int child, Upward message);
  void repay(int child);

  std::optional<io::PipeWriter> input_writer_;
  std::map<int, std::array<std::size_t, 2>> owed_;  // Credit, by child and stream.
  std::set<int> children_done_;                     // Or lost.
};

std::unique_ptr<JobRun> make_root_run(JobRun::Setup setup);
std::unique_ptr<JobRun> make_branch_run(JobRun::Setup setup);

Cause host_lost(int broker, const std::string& host, std::string_view why);

}  // namespace upmi::broker
