#include "server/look/unwinder.hpp"

#include <fcntl.h>
#include <poll.h>

#include <algorithm>

#include "libupmi/base/text.hpp"
#include "libupmi/base/waiting.hpp"
#include "server/io/channel.hpp"
#include "server/io/stream.hpp"
#include "server/process/cloner.hpp"
#include "server/process/environment.hpp"
#include "server/process/installation.hpp"

namespace upmi::look {
namespace {

using namespace std::chrono_literals;

constexpr Duration py_spy_limit = 2s;

upmi_deadline for_sockets(Instant deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - now());
  return deadline_after(std::max(left, std::chrono::milliseconds{1}));
}

// Under Yama, upmi-stacks may not open this file, but it may read it.
Descriptor open_memory(int pid) {
  return Descriptor(open(concat("/proc/", pid, "/mem").c_str(), O_RDONLY | O_CLOEXEC));
}

}  // namespace

Unwinder::Unwinder(std::atomic<int>& pid)
    : program_(process::find_private_file(UPMI_STACKS_PROGRAM, "server/look")), pid_(pid) {}

std::optional<std::string> Unwinder::why_missing() const {
  if (UPMI_HAVE_LIBDW == 0)
    return "this upmi was built without libdw; build it with -Dlibdw=enabled";
  if (!program_) return process::describe_missing_file(UPMI_STACKS_PROGRAM);
  return std::nullopt;
}

void Unwinder::unwind(const std::vector<ProcessSample*>& samples, Instant deadline) {
  if (const auto why = why_missing()) throw std::runtime_error(*why);
  std::vector<ThreadSample*> threads;
  for (ProcessSample* sample : samples) {
    Unwind request{sample->living_thread()};
    for (ThreadSample& thread : sample->threads) {
      if (!thread.capture || thread.stack.complete) continue;
      if (threads.empty()) ensure_running();
      threads.push_back(&thread);
      request.threads.push_back(*thread.capture);
      request.threads.back().has_run_on = true;
    }
    if (request.threads.empty()) continue;
    const Descriptor memory = open_memory(request.pid);
    send(std::move(request), deadline, memory.get());
  }
  if (threads.empty()) return;
  CollectStacks::Answer stacks = ask(CollectStacks{}, deadline);
  stacks.resize(threads.size());
  for (std::size_t i = 0; i < threads.size(); ++i) {
    threads[i]->stack = std::move(stacks[i]);
    if (threads[i]->stack.complete) threads[i]->capture.reset();
  }
}

void Unwinder::find_lines(std::vector<Place>& places, Instant deadline) {
  ResolveFrames question;
  for (const Place& place : places) {
    question.frames.insert(question.frames.end(), place.frames.begin(), place.frames.end());
  }
  const std::size_t count = question.frames.size();
  ensure_running();
  ResolveFrames::Answer found = ask(std::move(question), deadline);
  found.resize(count);
  auto next = found.begin();
  for (Place& place : places) {
    const auto end = next + std::ssize(place.frames);
    for (place.frames.clear(); next != end; ++next) {
      place.frames.insert(place.frames.end(), next->begin(), next->end());
    }
  }
}

std::map<int, PythonStacks> Unwinder::python_stacks(const std::vector<int>& pids,
                                                    Instant deadline) try {
  if (pids.empty()) return {};
  // py-spy has to give up early enough for the answer to arrive.
  const auto left = std::chrono::duration_cast<Duration>(deadline - now() - 500ms);
  ensure_running();
  for (const int pid : pids) send(LendMemory{pid}, deadline, open_memory(pid).get());
  AskPython::Answer answer =
      ask(AskPython{pids, std::clamp(left, Duration{}, py_spy_limit)}, deadline);
  answer.resize(pids.size());
  std::map<int, PythonStacks> by_pid;
  for (std::size_t i = 0; i < pids.size(); ++i) by_pid[pids[i]] = std::move(answer[i]);
  return by_pid;
} catch (const std::runtime_error& error) {
  return {{pids.front(), {.why_none = concat("no Python frames: ", error.what())}}};
}

CrashStack Unwinder::read_crash(const ReadCrash& request, Instant deadline) {
  if (const auto why = why_missing()) throw std::runtime_error(*why);
  ensure_running();
  return ask(request, deadline, request.thread ? open_memory(request.pid).get() : -1);
}

// Call only while no request is under way. A readable socket then means that upmi-stacks has died.
void Unwinder::ensure_running() {
  pollfd state{socket_.get(), POLLIN, 0};
  if (socket_ && poll(&state, 1, 0) <= 0) return;
  stop();
  const std::string path = program_.value_or(UPMI_STACKS_PROGRAM);
  auto [ours, theirs] = socket_pair();
  const process::Environment environment = process::own_environment();
  const char* argv[] = {path.c_str(), UPMI_RELEASE, nullptr};
  pid_ = process::ProcessCloner().start({.path = path.c_str(),
                                         .argv = argv,
                                         .environment = process::pointers_to(environment).data(),
                                         .socket = theirs.get()});
  socket_ = std::move(ours);
}

void Unwinder::send(const Request& request, Instant deadline, int attached) {
  if (!io::send_frame(socket_.get(), io::frame(request), for_sockets(deadline), attached))
    fail(deadline);
}

template <class Question>
typename Question::Answer Unwinder::ask(Question question, Instant deadline, int attached) {
  send(std::move(question), deadline, attached);
  const auto bytes = io::receive_frame(socket_.get(), for_sockets(deadline));
  if (!bytes) fail(deadline);
  auto answer = decode<typename Question::Answer>(*bytes);
  if (!answer) fail(deadline);
  return std::move(*answer);
}

// An upmi-stacks that is stuck ends itself with an alarm.
void Unwinder::fail(Instant deadline) {
  stop();
  throw std::runtime_error(now() >= deadline
                               ? "reading the program's files took too long; try again"
                               : UPMI_STACKS_PROGRAM " ended early; is libdw installed there?");
}

}  // namespace upmi::look
