#include "cli/outer_launch.hpp"

#include <unistd.h>

#include <algorithm>

#include "libupmi/base/processes.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/job/layout.hpp"
#include "server/mpi/needs.hpp"

namespace upmi::cli {
namespace {

// Whether the launcher that sets this variable started this very command, which all of its ranks
// then run. A script or a program in between would have the variable too, and may know better.
bool is_set_by_parent(const char* variable) {
  return InitialEnvironment(getppid()).value_of(variable) != environment_variable(variable);
}

// A plain tool such as hostname does the same in a job of any size.
bool may_be_parallel(const Program& program) {
  const mpi::Needs needs = mpi::needs_of(program);
  return needs.pmi || needs.pmix || mpi::may_spawn(program);
}

std::string copies_and_cure(const Launch& outer, std::string_view job, bool is_local) {
  return concat("upmi start is in one of ", outer.size ? concat(*outer.size) : "several",
                " ranks of another launcher, as ", outer.variable,
                " shows, so each of them would run ", job,
                "; for one job, run upmi start without that launcher, or have the launcher run "
                "upmi broker; for separate jobs, add --launcher ",
                is_local ? "local" : "ssh");
}

}  // namespace

std::vector<std::string> check_nested_start(const Request& request, const std::vector<Host>& hosts,
                                            const Launch& outer, const Allocation& allocation) {
  if (request.launcher) return {};
  const JobSpec& spec = request.spec;
  const bool has_one_slot = hosts.empty() || (hosts.size() == 1 && hosts.front().slots <= 1);
  const bool is_job_of_one = has_one_slot && spec.programs.size() == 1 &&
                             spec.programs.front().count == 0 && !slots_are_replaced(spec.layout);
  const bool is_local = std::ranges::all_of(hosts, &Host::is_here);
  const bool is_repeated = outer.has_several_ranks() && is_set_by_parent(outer.variable);
  // This reads the programs' files, which most tasks of a farm need not pay for.
  const auto is_parallel = [&] { return std::ranges::any_of(spec.programs, may_be_parallel); };
  if (is_repeated && is_job_of_one && is_parallel())
    throw UsageError(copies_and_cure(outer, "a job of one rank", is_local));
  if (!spec.rules.notice_after || outer.rank > 0) return {};

  // Whoever types upmi start twice, and gives the inner one a size, means it.
  const bool may_be_a_slip = is_job_of_one ? is_repeated || (is_local && outer.has_several_ranks())
                                           : is_repeated && !is_set_by_parent("UPMI_SIZE");
  const std::size_t nodes = allocation.nodes.hosts().size();
  const bool leaves_nodes_out = nodes > 1 && hosts.empty();
  if (may_be_a_slip && (!leaves_nodes_out || is_parallel()))
    return {copies_and_cure(outer, "a job of its own", is_local)};
  if (!leaves_nodes_out) return {};
  return {concat("running on ", printable(host_name()), " alone, of the ", nodes, " hosts in this ",
                 allocation.scheduler, " allocation, since ", outer.variable,
                 " shows that another launcher started upmi; to spread, run it from the job's "
                 "script or add --launcher ",
                 allocation.launcher == Launcher::slurm ? "slurm" : "ssh",
                 ", and to stay, --launcher local")};
}

}  // namespace upmi::cli
