#include "server/job/spec.hpp"

#include <sys/random.h>
#include <unistd.h>

#include <cinttypes>
#include <cstdio>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"

namespace upmi {

std::string fresh_job_name() {
  // Pids repeat in containers.
  const auto nanoseconds = std::chrono::system_clock::now().time_since_epoch().count();
  return concat("upmi-", getpid(), '-', nanoseconds % 1'000'000'000'000);
}

void give_fresh_keys(Job& job) {
  job.name = fresh_job_name();
  if (!offers_pmix(job.spec.pmi)) return;
  std::uint64_t halves[2] = {};
  check(getrandom(halves, sizeof halves, 0), "make a key for the job");
  // Two groups of 16 hexadecimal digits.
  char text[34];
  std::snprintf(text, sizeof text, "%016" PRIx64 "-%016" PRIx64, halves[0], halves[1]);
  job.transport_key = text;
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
