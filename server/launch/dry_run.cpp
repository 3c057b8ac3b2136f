#include "server/launch/dry_run.hpp"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/bind/binder.hpp"
#include "server/hosts/shell.hpp"

namespace upmi::launch {
namespace {

void tell_user(std::string_view text) { write_all(STDERR_FILENO, concat("upmi: ", text, '\n')); }

// What each rank would be given, in the words of --report-bindings.
std::vector<std::string> preview_bindings(const JobSpec& spec, const Placement& placement,
                                          std::span<const std::string> names,
                                          bind::Binder& binder) {
  std::vector<process::Environment> environments;
  for (const Program& program : spec.programs) {
    process::assign(environments.emplace_back(process::own_environment()), program.environment);
  }
  std::vector<std::string> lines(placement.size);
  std::set<std::string> topics;
  for (const int host : placement.hosts()) {
    const std::vector<int> ranks = placement.ranks_on(host);
    std::vector<bind::Demand> demands;
    for (const int rank : ranks) {
      const int appnum = appnum_of(spec.programs, rank);
      const Wishes& wishes = spec.programs[appnum].wishes;
      if (demands.empty() || &demands.back().wishes != &wishes)
        demands.push_back({wishes, environments[appnum], {}, spec.programs[appnum].place});
      demands.back().ranks.push_back(rank);
    }
    const std::string where = concat("on ", printable(names[host]), ": ");
    bind::Plan plan;
    try {
      plan = binder.plan(demands, {});
    } catch (const UsageError& error) {
      throw UsageError(concat(names.size() > 1 ? where : "", error.what()));
    }
    for (const Remark& remark : plan.remarks) {
      if (topics.insert(remark.topic).second) tell_user(where + remark.text);
    }
    for (std::size_t i = 0; i < ranks.size(); ++i) {
      lines[ranks[i]] = binder.describe(plan.shares.empty() ? Binding{} : plan.shares[i].binding());
    }
  }
  return lines;
}

void print_ranks(const JobSpec& spec, const Placement& placement,
                 std::span<const std::string> names, std::span<const std::string> bindings) {
  constexpr std::size_t batch_size = 65536;
  std::string lines;
  int rank = 0;
  for (const Program& program : spec.programs) {
    std::string command;
    for (const std::string& word : program.argv) append(command, ' ', shell_quote_printable(word));
    for (const int end = rank + program.count; rank < end; ++rank) {
      append(lines, rank, ' ', printable(names[placement.host_of(rank)]));
      if (spec.report_bindings) append(lines, ' ', bindings[rank]);
      append(lines, command, '\n');
      if (lines.size() < batch_size && rank + 1 < end) continue;
      if (const int error = write_all(STDOUT_FILENO, lines)) {
        throw SystemError("write to standard output", error);
      }
      lines.clear();
    }
  }
}

}  // namespace

Placement dry_run(JobSpec spec, std::vector<Room> hosts, std::span<const std::string> names,
                  bool all_here) {
  using enum bind::Binder::Purpose;
  bind::Binder binder(all_here && !bind::previews_a_machine() ? preview : preview_elsewhere);
  const bool is_guess = !all_here && !bind::previews_a_machine();
  const bool counts = needs_unit_counts(spec) && hosts.front().units.empty();
  if (is_guess && (counts || spec.report_bindings)) {
    tell_user(
        "taking every host to be like this one; to preview another machine, set "
        "HWLOC_XMLFILE to a file that lstopo wrote there");
  }
  for (Room& host : hosts) {
    if (counts) host.units = binder.unit_counts();
  }
  Placement placement = place_ranks(spec, hosts).placement;
  // A request that does not fit a login node may well fit the hosts.
  const bool checks =
      !is_guess && std::ranges::any_of(spec.programs, &Wishes::any, &Program::wishes);
  std::vector<std::string> bindings;
  if (checks || spec.report_bindings) bindings = preview_bindings(spec, placement, names, binder);
  print_ranks(spec, placement, names, bindings);
  return placement;
}

}  // namespace upmi::launch
