// What is left to do on a host once its ranks have exited: kill what they started, and read the
// output that is still on its way.
//
// Output often passes through a filter such as tee, which ends a moment after its rank. A daemon
// that holds the same pipe never ends. Only time tells the two apart.
#pragma once

#include <ctime>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "server/output/output_relay.hpp"

namespace upmi::supervisor {

// What was done to the ranks that were killed.
struct KillRecord {
  std::set<int> stopped_groups;
  std::set<ino_t> written_pipes;  // Where their output went.
};

class Aftermath {
 public:
  struct Setup {
    std::string host_name;
    int job_input = -1;  // Needed only by the constructor.
    output::Sink& sink;
    output::OutputRelay& out;
    output::OutputRelay& err;
    std::function<void(Remark)> remark;
    std::function<bool(int pid)> is_own_helper;
  };

  Aftermath(io::Loop& loop, Setup setup);

  // Kills all descendants, but lets filters and core files finish first. `done` gets a line for
  // each process that would not die. It may be called at once.
  void kill_strays(KillRecord record, std::function<void(std::vector<std::string>)> done);
  // Waits for neither from now on.
  void hurry() { hurried_ = true; }

  // Passes on the last output. Call look_at_output() whenever a relay or the sink has news.
  void drain_output();
  void look_at_output();
  bool output_passed_on() const { return output_ == Output::passed_on; }

 private:
  enum class Output : std::uint8_t { flowing, draining, finishing, passed_on };

  void begin_waiting();
  // Returns how long no output has come. Time in which a slow reader holds it back does not count.
  Duration quiet_time();
  Duration waited() const { return io::monotonic_now() - wait_began_; }
  void sweep();
  bool is_filter(int pid) const;
  void tick_output();
  void stop_reading();

  Setup setup_;
  std::time_t began_;
  ino_t job_input_ = 0;
  bool hurried_ = false;

  Duration wait_began_{};
  Duration last_output_{};
  std::uint64_t bytes_seen_ = 0;

  KillRecord killed_;
  std::function<void(std::vector<std::string>)> swept_;
  std::vector<std::string> remarks_;
  io::Timer sweeper_;

  Output output_ = Output::flowing;
  io::Timer output_ticker_;
};

}  // namespace upmi::supervisor
