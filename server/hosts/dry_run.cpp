#include "server/hosts/dry_run.hpp"

#include <unistd.h>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/shell.hpp"

namespace upmi {

void print_dry_run(const JobSpec& spec, const Placement& placement,
                   std::span<const std::string> host_names) {
  constexpr std::size_t batch_size = 65536;
  std::string lines;
  int rank = 0;
  for (const Program& program : spec.programs) {
    std::string command;
    for (const std::string& word : program.argv) append(command, ' ', shell_quote_printable(word));
    for (const int end = rank + program.count; rank < end; ++rank) {
      append(lines, rank, ' ', printable(host_names[placement.host_of(rank)]), command, '\n');
      if (lines.size() < batch_size && rank + 1 < end) continue;
      if (const int error = write_all(STDOUT_FILENO, lines)) {
        throw SystemError("write to standard output", error);
      }
      lines.clear();
    }
  }
}

}  // namespace upmi
