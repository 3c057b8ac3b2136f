#include "server/look/probes.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/look/perf.hpp"
#include "server/look/registers.hpp"
#include "server/process/proc.hpp"

namespace upmi::look {
namespace {

class PerfBreakpoint : public Breakpoint {
 public:
  PerfBreakpoint(int tid, std::uint64_t address) : event_(PerfEvent::on_first_pass(tid, address)) {}

  bool may_have_fired() const override { return !event_.records().empty(); }

 private:
  PerfEvent event_;
};

class TracedBreakpoint : public Breakpoint {
 public:
  explicit TracedBreakpoint(std::shared_ptr<Tracer> tracer) : tracer_(std::move(tracer)) {}
  ~TracedBreakpoint() override { tracer_->clear_breakpoint(); }

  bool may_have_fired() const override { return !tracer_->has_breakpoint(); }

 private:
  std::shared_ptr<Tracer> tracer_;
};

// Where registers do not show a call, a write that is stopped between two of its sleeps would stay
// short. A thread that has not slept since its capture is in no such write.
bool may_be_in_transfer(const ProcessSample& sample, int tid, std::uint64_t sleeps) {
  const bool has_slept = std::ranges::any_of(sample.threads, [&](const ThreadSample& thread) {
    // The capture's own stop counts as a sleep.
    return thread.id.tid == tid && sleeps > thread.status.sleeps + 1;
  });
  return has_slept && !process::main_halt(tid).is_a_wait();
}

}  // namespace

std::unique_ptr<Breakpoint> KernelProbes::set_breakpoint(int tid, const ReturnPoint& point) try {
  return std::make_unique<PerfBreakpoint>(tid, point.address);
} catch (const SystemError& no_perf) {
  if (!may_trace_) return nullptr;
  // To deliver a SIGTRAP, the kernel would undo the program's choice to block or ignore it.
  const auto status = process::ThreadStatus::of({pid_, tid});
  if (status.state == 0) return nullptr;
  if (!registers_show_call && may_be_in_transfer(sampler_.sample(), tid, status.sleeps))
    return nullptr;
  const std::shared_ptr<Tracer> tracer = sampler_.tracer_of(tid);
  const bool is_deaf = status.blocks(SIGTRAP) || status.ignores(SIGTRAP);
  const int error = is_deaf ? no_perf.number : tracer->set_breakpoint(point, deadline_);
  if (error != 0) throw SystemError("set a hardware breakpoint", error);
  return std::make_unique<TracedBreakpoint>(tracer);
}

CallTimer::Traffic KernelProbes::traffic() {
  // Not every kernel counts reads and writes.
  const std::string io = read_proc(concat(sampler_.sample().living_thread(), "/io"));
  const std::string memory =
      read_file(concat("/proc/", sampler_.sample().living_thread(), "/smaps_rollup"));
  const auto number = [](const std::string& table, std::string_view label) {
    return process::number_after(table, label).value_or(0);
  };
  return {.read_and_written = number(io, "rchar:") + number(io, "wchar:"),
          .touched = number(memory, "Referenced:") << 10,
          .in_huge_pages = number(memory, "AnonHugePages:") << 10};
}

// Only for anonymous pages, since other processes touch the pages of files too.
void KernelProbes::forget_touched_memory() {
  const std::string path = concat("/proc/", sampler_.sample().living_thread(), "/clear_refs");
  const Descriptor file(check(open(path.c_str(), O_WRONLY | O_CLOEXEC), "open " + path));
  if (const int error = write_all(file.get(), "2")) throw SystemError("write " + path, error);
}

}  // namespace upmi::look
