#include "server/supervisor/traced_crashes.hpp"

#include <algorithm>
#include <stdexcept>

#include "libupmi/base/text.hpp"
#include "server/look/crash_place.hpp"
#include "server/supervisor/limits.hpp"

namespace upmi::supervisor {

TracedCrashes::TracedCrashes(io::Loop& loop, engine::Engine& engine, io::Worker& worker,
                             std::shared_ptr<look::CrashReader> reader,
                             std::function<void()> on_remark)
    : engine_(engine),
      worker_(worker),
      reader_(std::move(reader)),
      on_remark_(std::move(on_remark)),
      tracer_(loop, limits::crash_answer,
              {.crashed = [this](const look::TracedCrash& crash) { read(crash); },
               .fell_short = [this](const Remark& text) { remark(text); }}) {}

const engine::Process* TracedCrashes::running_rank(int pid) const {
  const auto& ranks = engine_.roster().processes;
  const auto found = std::ranges::find_if(
      ranks, [&](const engine::Process& each) { return each.pid == pid && each.running(); });
  return found == ranks.end() ? nullptr : &*found;
}

void TracedCrashes::read(const look::TracedCrash& crash) {
  const engine::Process* rank = running_rank(crash.ancestor);
  if (rank == nullptr) return tracer_.release(crash.pid);
  if (crash.pid == rank->pid || crash.pid == rank->speaker)
    last_held_[rank->pid] = {crash.pid, crash.signal};
  const auto done = [this, crash](look::CrashReading reading) {
    keep(crash.ancestor, {crash.pid, crash.signal, std::move(reading)});
    tracer_.release(crash.pid);
  };
  if (!crash.registers) return done({.why_unknown = "upmi does not know its kind of processor"});
  try {
    worker_.run(
        [reader = reader_, tid = crash.tid, registers = *crash.registers,
         deadline = look::now() + limits::crash_reading] {
          return reader->read_thread(tid, registers, deadline);
        },
        [done](std::future<look::CrashReading> reading) { done(reading.get()); });
  } catch (const std::runtime_error& error) {
    done({.why_unknown = error.what()});
  }
}

std::optional<process::CoreDump> TracedCrashes::held_in(int rank_pid) const {
  const auto found = last_held_.find(rank_pid);
  if (found == last_held_.end() || process::has_ended(found->second.pid)) return std::nullopt;
  return found->second;
}

// The latest crash counts, unless an earlier one was that of the rank's own program, or the latest
// is only a wrapper that raises its program's signal again.
void TracedCrashes::keep(int rank_pid, Crash crash) {
  const engine::Process* rank = running_rank(rank_pid);
  if (rank == nullptr) return;
  if (const auto earlier = crashes_.find(rank_pid); earlier != crashes_.end()) {
    const bool was_the_program = earlier->second.pid == rank->speaker;
    const bool passes_it_on = crash.pid != rank->speaker &&
                              crash.signal == earlier->second.signal &&
                              look::has_raised_signal(crash.reading.place);
    if (was_the_program || passes_it_on) return;
  }
  crashes_[rank_pid] = std::move(crash);
}

std::optional<TracedCrashes::Crash> TracedCrashes::take(const engine::Process& rank,
                                                        const Exit& exit) {
  last_held_.erase(rank.pid);
  auto found = crashes_.extract(rank.pid);
  if (found.empty()) return std::nullopt;
  Crash& crash = found.mapped();
  // A wrapper passes the signal on, or hides it. Only PMI can then tell its program from a helper.
  crash.explains_exit =
      crash.pid == rank.speaker || exit.status() == signal_status_base + crash.signal;
  return std::move(crash);
}

void TracedCrashes::remark(Remark remark) {
  remark.text = concat("on ", printable(engine_.roster().host_name), ", ", remark.text);
  engine_.remark(std::move(remark));
  on_remark_();
}

}  // namespace upmi::supervisor
