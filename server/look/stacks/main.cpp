// upmi-stacks: makes stacks of what the supervisor has captured. Its channel is descriptor 8.
#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>
#include <map>
#include <utility>

#include "libupmi/base/overloaded.hpp"
#include "server/engine/limits.hpp"
#include "server/io/channel.hpp"
#include "server/look/stacks/crash.hpp"
#include "server/look/stacks/lines.hpp"
#include "server/look/stacks/python.hpp"
#include "server/look/stacks/tail_calls.hpp"
#include "server/look/stacks/unwind.hpp"
#include "server/process/cloner.hpp"

namespace upmi::look::stacks {
namespace {

template <class Answer>
void reply(const Answer& answer) {
  io::send_frame(process::pmi_descriptor, io::frame(answer), UPMI_NO_DEADLINE);
}

void serve() {
  Modules modules;
  CollectStacks::Answer stacks;
  Descriptor memory;
  std::map<int, Descriptor> lent_memory;
  const Overloaded obey{
      [&](const Unwind& request) {
        AddressSpace space(request.pid, modules);
        for (const Capture& each : request.threads) {
          stacks.push_back(unwind(each, space, reader_of(memory.get())));
          restore_tail_calls(stacks.back(), space, reader_of(memory.get()));
        }
        memory.reset();
      },
      [&](const CollectStacks& /*request*/) { reply(std::exchange(stacks, {})); },
      [&](const LendMemory& request) { lent_memory[request.pid] = std::exchange(memory, {}); },
      [&](const AskPython& request) { reply(ask_py_spy(request, std::exchange(lent_memory, {}))); },
      [&](const ReadCrash& request) {
        reply(read_crash(request, modules, memory.get()));
        memory.reset();
      },
      [&](const ResolveFrames& request) {
        ResolveFrames::Answer found;
        for (const StackFrame& frame : request.frames) {
          Module* module = frame.build == 0 ? nullptr : modules.find(frame);
          found.push_back(module == nullptr ? std::vector{frame} : find_lines(frame, *module));
        }
        reply(found);
      },
  };
  while (const auto bytes = io::receive_frame(process::pmi_descriptor, UPMI_NO_DEADLINE, &memory)) {
    const auto request = decode<Request>(*bytes);
    if (!request) return;
    // By then the supervisor has given up on this process.
    alarm(2 * engine::limits::finding_lines.count());
    std::visit(obey, *request);
    alarm(0);
  }
}

}  // namespace
}  // namespace upmi::look::stacks

int main(int argc, char** argv) try {
  if (argc != 2 || std::string_view(argv[1]) != UPMI_RELEASE) return EXIT_FAILURE;
  // libdw asks the servers that this names for whatever a file lacks.
  unsetenv("DEBUGINFOD_URLS");
  // Only this makes py-spy write colours to a pipe.
  unsetenv("CLICOLOR_FORCE");
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  // The kernel shares a CPU between sessions first, so in its own this one does not queue behind
  // every spinning rank. The leader of a process group cannot start one.
  setpgid(0, getpgid(getppid()));
  setsid();
  upmi::look::stacks::serve();
  return EXIT_SUCCESS;
} catch (const std::exception&) {
  return EXIT_FAILURE;
}
