// A running job as one broker sees it: joins its supervisor to the brokers below it.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "server/broker/links.hpp"
#include "server/broker/protocol.hpp"
#include "server/io/input_pipes.hpp"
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
  // The fastest reader of standard input, here or below, has now taken that many pieces.
  virtual void input_taken(std::uint64_t pieces) = 0;

  const TreePosition& position() const { return setup_.links.position(); }
  Supervisor::Setup supervisor_setup();
  Supervisor::Hooks supervisor_hooks();

  // Whether the root has to read standard input, since no rank can read it directly.
  bool relays_input() const;
  void route_input(Input input);
  // How far the rank has read in the launcher's own input, if that is a file which it shares.
  std::optional<std::int64_t> shared_input_offset() const;

  // Gives the children credit for the output that the sink has taken.
  void repay_children();
  bool children_are_done() const;

  Setup setup_;
  std::optional<Cause> output_loss_;  // Why some output from below never came.

 private:
  Cause explain_loss(int peer, std::string_view why) const;
  Descriptor open_input();
  void note_input_taken(std::uint64_t pieces);
  void from_child(int child, Upward message);
  void repay(int child);

  io::InputPipes input_pipes_{setup_.loop,
                              [this](std::uint64_t pieces) { note_input_taken(pieces); }};
  std::uint64_t input_pieces_taken_ = 0;
  Descriptor shared_input_;
  std::map<int, std::array<std::size_t, 2>> owed_;  // Credit, by child and stream.
  std::set<int> children_done_;                     // Or lost.
};

std::unique_ptr<JobRun> make_root_run(JobRun::Setup setup);
std::unique_ptr<JobRun> make_branch_run(JobRun::Setup setup);

Cause host_lost(int broker, const std::string& host, std::string_view why);

}  // namespace upmi::broker
