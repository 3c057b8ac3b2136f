#include "server/pmix/installation.hpp"

#include "server/process/installation.hpp"

namespace upmi::pmix {

std::optional<std::string> find_server_program() {
  if (!UPMI_HAVE_PMIX) return std::nullopt;
  return process::find_private_file(UPMI_PMIX_PROGRAM, "server/pmix");
}

std::string why_no_server_program() {
  return UPMI_HAVE_PMIX
             ? process::describe_missing_file(UPMI_PMIX_PROGRAM)
             : "this upmi was built without libpmix; build it again with libpmix 4 or later and "
               "its headers, which are in Debian's libpmix-dev and conda-forge's libpmix-devel";
}

}  // namespace upmi::pmix
