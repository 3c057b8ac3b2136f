// Runs one host's share of a job: feeds the engine, and does what it says.
#pragma once

#include <functional>
#include <optional>

#include "server/engine/engine.hpp"
#include "server/supervisor/aftermath.hpp"
#include "server/supervisor/linux_platform.hpp"
#include "server/supervisor/ranks.hpp"

namespace upmi::supervisor {

// What a host's login adds to the job.
struct Workplace {
  std::string directory;  // To change to first, unless it is empty.
  std::vector<Remark> remarks;
};

class Supervisor {
 public:
  struct Setup {
    engine::TreeShape tree;
    int host = 0;
    std::string host_name;
    Workplace workplace;
    Descriptor input;  // For the rank that gets standard input, if it runs here.
  };

  // The root sets the first two. The others are for brokers.
  struct Hooks {
    std::function<void(Verdict)> conclude;
    std::function<void()> ranks_gone = [] {};
    std::function<void(engine::Up)> to_parent;
    std::function<void(engine::ToChildren)> to_children;
    std::function<void(int pid, const Exit&)> other_child_exited;
  };

  // The ranks start once the loop runs. `job` and `sink` must outlive the supervisor.
  Supervisor(io::Loop& loop, const Job& job, Setup setup, output::Sink& sink, Hooks hooks);

  // Gives the engine any news, and carries out what follows.
  template <class News>
  void tell(const News& news) {
    engine_.advance(io::monotonic_now() - epoch_);
    news(engine_);
    act();
  }

  void signalled(int signal, bool through_front);
  void fail(const Cause& cause);
  void reap();
  void output_has_room();
  bool ranks_gone() const { return engine_.phase() == engine::HostPhase::done; }
  // Whether the ranks are gone, and the sink has all that they wrote.
  bool output_passed_on() const { return aftermath_.output_passed_on(); }

 private:
  void act();
  void carry_out(engine::Reply& reply) { sockets_.send(std::move(reply)); }
  void carry_out(const engine::ReleaseFence& release);
  void carry_out(const engine::AnswerName& answer);
  void carry_out(const engine::Spawn& spawn);
  void carry_out(const engine::SignalRanks& signal);
  void carry_out(const engine::Inspect& inspect);
  void carry_out(const engine::Terminate& terminate);
  void carry_out(const engine::Kill& kill);
  void carry_out(const engine::Hurry& hurry);
  void carry_out(const engine::CleanUp& clean_up);
  void carry_out(const engine::Notice& notice);
  void carry_out(engine::ToParent& up) { hooks_.to_parent(std::move(up.message)); }
  void carry_out(engine::ToChildren& down) { hooks_.to_children(std::move(down)); }
  void carry_out(engine::Conclude& end) { hooks_.conclude(std::move(end.verdict)); }

  void start_some();
  void stop_starting();
  void collect_exits();
  void check_unkillable();
  void check_dumpers();
  void await_file(const std::string& path);
  void cleaned_up(std::vector<std::string> remarks);

  io::Loop& loop_;
  Setup setup_;
  output::Sink& sink_;
  Hooks hooks_;
  Duration epoch_;
  LinuxPlatform platform_;
  engine::Engine engine_;
  RankSockets sockets_;
  output::OutputRelay out_;
  output::OutputRelay err_;
  Ranks ranks_;
  Aftermath aftermath_;
  std::optional<io::Poll> pmix_events_;
  io::IdleTask starting_;
  io::Timer deadline_;
  io::Timer unkillable_;
  io::Timer dumpers_;
  io::Timer retry_start_;

  enum class Starting : std::uint8_t { unprepared, under_way, over };
  Starting progress_ = Starting::unprepared;
  bool acting_ = false;
  engine::Time armed_for_ = engine::never;
  std::optional<Duration> killing_since_;
  std::optional<Duration> awaiting_file_since_;
  std::size_t running_when_checked_ = 0;
  std::size_t notices_held_ = 0;
};

}  // namespace upmi::supervisor
