#include "cli/host_flux.hpp"

#include <unistd.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/flux.hpp"
#include "server/job/errors.hpp"
#include "server/process/capture.hpp"
#include "server/process/program_path.hpp"

namespace upmi::cli {
namespace {

std::string ask_flux(std::vector<std::string> argv, Duration limit) {
  std::string command = "flux";
  for (const std::string& word : argv) append(command, ' ', word);
  // Some of Flux's commands are Python programs, and the variable is meant for the ranks' Python.
  argv.insert(argv.begin(), {"env", "-u", "PYTHONHOME", "flux"});
  if (std::optional<std::string> answer = process::capture(std::move(argv), limit)) return *answer;
  throw UsageError(concat(quote(command), " failed, or gave no answer within ",
                          format_duration(limit), " (--connect-timeout)"));
}

}  // namespace

std::optional<Allocation> ask_flux_for_allocation(Duration limit) try {
  // A container in a Flux job has its variables, and seldom its commands. A "flux" in the current
  // folder is more likely to be the user's own program.
  const auto flux = process::find_program("flux", "", environment_variable("PATH"));
  if (!flux || !flux->path.starts_with('/')) {
    return Allocation{
        .notice =
            "not using the Flux instance of FLUX_URI, since flux is not on the PATH; add it "
            "there, or give --launcher local"};
  }
  // Only its owner may run commands on all hosts of an instance. The system instance is the whole
  // cluster, and each job of flux batch or flux alloc is an instance of the job's user.
  if (parse_number<uid_t>(trim(ask_flux({"getattr", "security.owner"}, limit))) != getuid())
    return std::nullopt;
  const std::string host_list = ask_flux({"getattr", "hostlist"}, limit);
  const std::string resources =
      ask_flux({"resource", "list", "-s", "up", "-n", "-o", "{rlist}"}, limit);
  return parse_flux_allocation(host_list, resources);
} catch (const UsageError& error) {
  throw UsageError(concat("cannot use the Flux instance of FLUX_URI=",
                          printable(environment_variable("FLUX_URI").value_or("")), ": ",
                          error.what(),
                          "; check it with flux resource status, or stay on this host with "
                          "--launcher local"));
}

}  // namespace upmi::cli
