#include "server/job/spec.hpp"

#include <unistd.h>

#include <algorithm>

#include "libupmi/base/text.hpp"

namespace upmi {

std::string fresh_job_name() {
  // Pids repeat in containers.
  const auto nanoseconds = std::chrono::system_clock::now().time_since_epoch().count();
  return concat("upmi-", getpid(), '-', nanoseconds % 1'000'000'000'000);
}

Placement place_ranks(JobSpec& spec, std::span<const int> slots, int first_host) {
  std::int64_t size = 0;
  for (const Program& program : spec.programs) size += std::max(program.count, 1);
  std::int64_t spare = std::max<std::int64_t>(slot_total(slots, spec.layout) - size, 0);
  size = 0;
  for (Program& program : spec.programs) {
    if (program.count == 0) {
      program.count = 1 + static_cast<int>(spare);
      spare = 0;
    }
    size += program.count;
  }
  if (size > max_ranks) {
    throw UsageError(concat("a job has at most ", max_ranks, " ranks; ask for fewer with -n"));
  }
  if (spec.stdin_rank && *spec.stdin_rank >= size) {
    throw UsageError(
        concat("--stdin names rank ", *spec.stdin_rank, ", but the job's last rank is ", size - 1));
  }
  return place(static_cast<int>(size), slots, spec.layout, first_host);
}

int appnum_of(std::span<const Program> programs, int rank) {
  int appnum = 0;
  for (const Program& program : programs) {
    if (rank < program.count) break;
    rank -= program.count;
    ++appnum;
  }
  return appnum;
}

}  // namespace upmi
