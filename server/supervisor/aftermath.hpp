// What is left to do on a host once its ranks have exited: kill what they started, and read the
// output that is still on its way.
#pragma once

#include <functional>
#include <map>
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
    const std::map<int, Descriptor>& job_inputs;  // Needed only by the constructor.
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
  // Stops waiting for filters and core files.
  void hurry() { hurried_ = true; }

  // Passes on what the pipes hold, and stops reading. Call look_at_output() whenever a relay or the
  // sink has news.
  void drain_output();
  void look_at_output();
  bool output_passed_on() const { return output_ == Output::passed_on; }

 private:
  enum class Output : std::uint8_t { flowing, finishing, passed_on };

  // Returns how long no output has come. Time in which a slow reader holds it back does not count.
  Duration quiet_time();
  Duration waited() const { return io::monotonic_now() - wait_began_; }
  void sweep();
  bool is_filter(int pid) const;

  Setup setup_;
  std::set<ino_t> job_inputs_;
  bool hurried_ = false;

  Duration wait_began_{};
  Duration last_output_{};
  std::uint64_t bytes_seen_ = 0;

  KillRecord killed_;
  std::function<void(std::vector<std::string>)> swept_;
  std::vector<std::string> remarks_;
  io::Timer sweeper_;

  Output output_ = Output::flowing;
};

}  // namespace upmi::supervisor
