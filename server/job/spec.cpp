#include "server/job/spec.hpp"

#include <unistd.h>

#include "libupmi/base/text.hpp"

namespace upmi {

std::string fresh_job_name() {
  // Pids repeat in containers.
  const auto nanoseconds = std::chrono::system_clock::now().time_since_epoch().count();
  return concat("upmi-", getpid(), '-', nanoseconds % 1'000'000'000'000);
}

std::vector<int> input_ranks(const JobSpec& spec, const Placement& placement, int host) {
  if (spec.stdin_rank == every_rank) return placement.ranks_on(host);
  if (spec.stdin_rank && placement.host_of(*spec.stdin_rank) == host) return {*spec.stdin_rank};
  return {};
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
