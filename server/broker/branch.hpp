// A running job as one broker sees it: joins its supervisor to the tree.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "server/broker/links.hpp"
#include "server/broker/uplink.hpp"
#include "server/io/input_reader.hpp"
#include "server/io/pipe_writer.hpp"
#include "server/job/report.hpp"
#include "server/output/console.hpp"
#include "server/supervisor/supervisor.hpp"

namespace upmi::broker {

class Branch {
 public:
  // `start` has a job.
  Branch(io::Loop& loop, const TreePosition& position, Links& links, Start start,
         std::function<void(int pid, const Exit&)> other_child_exited);

  void from_parent(Downward message);
  void from_child(int child, Upward message);
  void lose(int peer, std::string_view why);

  void signalled(int signal, bool through_front);
  void front_lost();
  void reap() { supervisor_->reap(); }

  // Runs until this broker may exit, and returns its status. Only the root has a report.
  int finish(ReportFile& report);

 private:
  output::Sink& sink();
  void send_up(const Upward& message) { links_.send(position_.parent(), encode_upward(message)); }
  bool output_complete() const;
  void fail(const Cause& cause);
  Descriptor connect_input();
  void route_input(Input input);
  void on_room();
  void repay(int child);

  io::Loop& loop_;
  const TreePosition& position_;
  Links& links_;
  Job job_;
  std::optional<output::Console> console_;  // The root has this,
  std::optional<Uplink> uplink_;            // and the others this.
  std::optional<io::InputReader> input_reader_;
  std::optional<io::PipeWriter> input_writer_;
  int input_host_ = -1;
  std::optional<supervisor::Supervisor> supervisor_;

  std::map<int, std::array<std::size_t, 2>> owed_;  // Credit, by child and stream.
  std::set<int> children_done_;                     // Or lost.
  std::optional<Verdict> verdict_;
  std::optional<Cause> output_loss_;
  bool done_ = false;
  bool dismissed_ = false;
  std::optional<std::string> parent_loss_;
};

}  // namespace upmi::broker
