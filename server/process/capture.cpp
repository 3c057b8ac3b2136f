#include "server/process/capture.hpp"

#include <poll.h>
#include <sys/wait.h>

#include <csignal>

#include "libupmi/base/waiting.hpp"
#include "server/io/pipe.hpp"
#include "server/process/cloner.hpp"
#include "server/process/command.hpp"

namespace upmi::process {

std::optional<std::string> capture(std::vector<std::string> argv, Duration limit) {
  io::Pipe pipe = io::Pipe::open();
  int pid = 0;
  try {
    const Command command = Command::prepare({.argv = std::move(argv)}, own_environment());
    pid = ProcessCloner().start({.path = command.path.c_str(),
                                 .argv = pointers_to(command.argv).data(),
                                 .environment = pointers_to(command.environment).data(),
                                 .streams = {-1, pipe.writer.get(), -1}});
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
  pipe.writer.reset();

  const auto deadline = deadline_after(std::chrono::ceil<std::chrono::milliseconds>(limit));
  std::string output;
  ssize_t size = 1;
  for (char block[16384]; size > 0 && is_ready(pipe.reader.get(), POLLIN, deadline);) {
    size = read(pipe.reader.get(), block, sizeof block);
    if (size > 0) output.append(block, size);
  }
  if (size != 0) kill(-pid, SIGKILL);
  int status = 0;
  waitpid(pid, &status, 0);
  return size == 0 && status == 0 ? std::optional(output) : std::nullopt;
}

}  // namespace upmi::process
