#include "cli/notices.hpp"

#include <sys/stat.h>

#include <algorithm>

#include "cli/entry.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/process/program_path.hpp"

namespace upmi::cli {
namespace {

std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

}  // namespace

bool is_named_like_mpirun(std::string_view path) {
  return starts_with_any(base_name(path), {"mpiexec", "mpirun", "oshrun", "shmemrun", "orterun"});
}

void mention_inner_launcher(const JobSpec& spec) {
  if (!spec.rules.notice_after || spec.pmi == PmiOffer::none) return;
  const auto is_count = [](const std::string& word) { return word == "-n" || word == "-np"; };
  for (const Program& program : spec.programs) {
    const std::string& name = program.argv.front();
    // mpirun.openmpi is a launcher, but mpirun_test is more likely the user's own program.
    if (program.count < 2 || !is_named_like_mpirun(name) ||
        base_name(name).find('_') != name.npos || std::ranges::none_of(program.argv, is_count))
      continue;
    return complain(concat("each of ", program.count, " ranks runs ", quote(name),
                           ", which starts a job of its own; for one job, leave out that launcher "
                           "and its options; for separate jobs, add --pmi none"));
  }
}

void mention_host_as_program(const Request& request) {
  if (!request.spec.rules.notice_after) return;
  if (request.host_sources.empty() || request.host_sources.back().is_file) return;
  const HostSource& hosts = request.host_sources.back();
  const std::string& name = request.spec.programs.front().argv.front();
  constexpr std::string_view digits = "0123456789";
  const std::size_t stem = name.find_first_of(digits);
  const bool is_numbered_like_host =
      stem != 0 && stem != name.npos && name.find_first_not_of("0123456789:", stem) == name.npos &&
      hosts.text.find_first_of(digits) == stem && hosts.text.starts_with(name.substr(0, stem));
  if (!is_numbered_like_host || process::find_program(name, "", environment_variable("PATH")))
    return;
  complain(concat("taking ", quote(name), " for the program; if it is a host, use commas: ",
                  hosts.option, ' ', printable(hosts.text, 80), ',', printable(name, 80)));
}

void mention_file_as_host(const Request& request) {
  if (!request.spec.rules.notice_after) return;
  for (const HostSource& hosts : request.host_sources) {
    struct stat file {};
    if (hosts.is_file || stat(hosts.text.c_str(), &file) < 0 || !S_ISREG(file.st_mode)) continue;
    complain(concat("taking ", quote(hosts.text), " for a host; for a file of hosts, use -f"));
  }
}

void mention_spares(const Placement& placement, const std::vector<std::string>& names) {
  const std::vector<int> used = placement.hosts();
  if (used.size() == names.size() && names.size() > 1) {
    complain("no host is a spare; to get one, give each host's slots and ask for fewer ranks");
  }
  for (int host = 0; host < std::ssize(names); ++host) {
    if (!std::ranges::binary_search(used, host))
      complain(concat(printable(names[host]), " is a spare"));
  }
}

}  // namespace upmi::cli
