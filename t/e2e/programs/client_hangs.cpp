// Rank 1 sleeps, while the others wait for it in libupmi.
#include <unistd.h>

#include <cstdio>
#include <upmi/upmi.hpp>

namespace solver {

struct Mesh {
  __attribute__((noinline)) void join(upmi::Client& pmi, int late_rank) {
    std::puts("ready");
    std::fflush(stdout);
    if (pmi.rank() == late_rank) pause();  // at: late
    pmi.barrier();                         // at: join
    ++joins;
  }

  int joins = 0;
};

}  // namespace solver

int main() {
  upmi::Client pmi;
  solver::Mesh mesh;
  mesh.join(pmi, 1);
  pmi.finalize();
  return mesh.joins - 1;
}
