#include "server/job/spec.hpp"

#include <unistd.h>

#include "libupmi/base/text.hpp"

namespace upmi {

std::string fresh_job_name() {
  // Pids repeat in containers.
  const auto nanoseconds = std::chrono::system_clock::now().time_since_epoch().count();
  return concat("upmi-", getpid(), '-', nanoseconds % 1'000'000'000'000);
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
