#include "server/supervisor/aftermath.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <set>

#include "libupmi/base/text.hpp"
#include "server/mpi/segments.hpp"
#include "server/process/children.hpp"
#include "server/process/proc.hpp"
#include "server/supervisor/limits.hpp"

namespace upmi::supervisor {
namespace {

constexpr std::chrono::milliseconds sweep_interval{5};
constexpr std::chrono::milliseconds output_interval{100};

}  // namespace

Aftermath::Aftermath(io::Loop& loop, Setup setup)
    : setup_(std::move(setup)),
      began_(std::time(nullptr)),
      sweeper_(loop, [this] { sweep(); }),
      output_ticker_(loop, [this] { tick_output(); }) {
  struct stat input {};
  if (fstat(setup_.job_input, &input) == 0) job_input_ = input.st_ino;
}

void Aftermath::kill_strays(std::function<void(std::vector<std::string>)> done) {
  swept_ = std::move(done);
  sweep_began_ = io::monotonic_now();
  sweep();
}

bool Aftermath::is_worth_waiting_for(int pid) {
  const Duration waited = io::monotonic_now() - sweep_began_;
  if (hurried_) return false;
  const bool is_filter = process::input_pipe_of(pid).value_or(job_input_) != job_input_;
  if (is_filter && waited < limits::filter) return true;
  return waited < limits::core_dump && process::is_dumping_core(pid);
}

void Aftermath::sweep() {
  // Once the programs that write to them are gone, filters see the end of their input.
  std::set<int> spared;
  const std::vector<int> survivors = process::kill_descendants([&](int pid) {
    if (is_worth_waiting_for(pid)) spared.insert(pid);
    return spared.contains(pid);
  });
  if (!spared.empty()) {
    for (const int pid : spared) {
      if (const int group = getpgid(pid); group > 0) kill(-group, SIGCONT);
    }
    return sweeper_.start(sweep_interval);
  }
  mpi::remove_segments(began_);
  std::vector<std::string> remarks;
  remarks.reserve(survivors.size());
  for (const int pid : survivors) {
    remarks.push_back(concat("could not kill process ", pid, " on ", printable(setup_.host_name),
                             ", which is ", process::process_state(pid)));
  }
  swept_(std::move(remarks));
}

void Aftermath::drain_output() {
  output_ = Output::draining;
  setup_.out.read_ready();
  setup_.err.read_ready();
  output_ticker_.start(output_interval);
  look_at_output();
}

void Aftermath::look_at_output() {
  if (output_ == Output::draining && setup_.out.all_closed() && setup_.err.all_closed()) {
    output_ = Output::finishing;
  }
  if (output_ != Output::finishing) return;
  output_ticker_.stop();
  const bool out_done = setup_.out.finish();
  if (setup_.err.finish() && out_done) output_ = Output::passed_on;
}

// Time in which a slow reader holds the output back counts against nobody.
void Aftermath::tick_output() {
  output_ticker_.start(output_interval);
  const bool held_back =
      setup_.sink.full(output::Stream::out) || setup_.sink.full(output::Stream::err);
  if (held_back && !hurried_) return;
  const std::uint64_t bytes = setup_.out.bytes_read() + setup_.err.bytes_read();
  quiet_for_ = bytes == bytes_seen_ ? quiet_for_ + output_interval : Duration{};
  bytes_seen_ = bytes;
  drained_for_ += output_interval;
  if (hurried_ || quiet_for_ >= limits::quiet_pipe || drained_for_ >= limits::open_pipe)
    stop_reading();
}

void Aftermath::stop_reading() {
  std::vector<RankId> holders = setup_.out.open_sources();
  if (holders.empty()) holders = setup_.err.open_sources();
  if (!holders.empty()) {
    setup_.remark({"open output",
                   concat("stopped reading the output of ", describe(holders.front()), " on ",
                          printable(setup_.host_name),
                          ", which a process that it started still holds open; "
                          "have the rank wait for that process, or send its output elsewhere")});
  }
  output_ = Output::finishing;
  look_at_output();
}

}  // namespace upmi::supervisor
