#include "server/pmix/environment.hpp"

#include <algorithm>
#include <unordered_set>

#include "libupmi/base/text.hpp"
#include "server/pmix/messages.hpp"

namespace upmi::pmix {

// libpmix tells hosts apart by name, up to the first dot, and joins the names with commas.
std::vector<std::string> distinct_host_names(const Job& job) {
  std::vector<std::string> names = job.host_names;
  std::unordered_set<std::string> taken;
  for (int host = 0; host < std::ssize(names); ++host) {
    std::string& name = names[host];
    if (name.empty()) continue;
    std::ranges::replace_if(
        name, [](char letter) { return letter == ',' || letter == ';'; }, '-');
    const auto stem = [&] { return name.substr(0, name.find('.')); };
    while (stem().empty() || !taken.insert(stem()).second) name = concat(stem(), "-upmi", host);
  }
  return names;
}

process::Environment Address::variables_for(int nspace, int rank) const {
  process::Environment variables = {
      "PMIX_NAMESPACE=" + namespace_name(job, nspace),
      concat("PMIX_RANK=", rank),
      "PMIX_SECURITY_MODE=native",
      "PMIX_BFROP_BUFFER_TYPE=PMIX_BFROP_BUFFER_NON_DESC",
      "PMIX_GDS_MODULE=hash",
      // The server has only these two. A client whose own settings left them out would fail.
      "PMIX_MCA_psec=native",
      "PMIX_MCA_gds=hash",
      "PMIX_SERVER_TMPDIR=" + directory,
      "PMIX_SYSTEM_TMPDIR=" + directory,
      "PMIX_HOSTNAME=" + host_name,
      std::string("PMIX_VERSION=") + UPMI_PMIX_VERSION,
  };
  // A client takes the newest of these that it knows, and packs its messages to match. So even a
  // later libpmix speaks a packing that the gate can read.
  for (const char* packing : {"41", "4", "3", "21"}) {
    variables.push_back(concat("PMIX_SERVER_URI", packing, '=', server_name(job), '.', host,
                               ";tcp4://127.0.0.1:", port));
  }
  return variables;
}

process::Environment server_environment(process::Environment launchers, const OwnLibrary* own) {
  // Other PMIX_ variables are an outer launcher's, or are meant for the program's own libpmix.
  std::erase_if(launchers, [](std::string_view entry) {
    return entry.starts_with("PMIX_") && !entry.starts_with("PMIX_MCA_");
  });
  // These two are what the ranks are told.
  process::assign(launchers, {"PMIX_MCA_psec=native", "PMIX_MCA_gds=hash"});
  if (own == nullptr) return launchers;
  for (const std::string& entry : own->environment) {
    if (starts_with_any(entry, {"PMIX_PREFIX=", "PMIX_INSTALL_PREFIX=", "PMIX_DESTDIR="})) {
      launchers.push_back(entry);
    }
  }
  const std::string_view further =
      process::look_up(own->environment, "LD_LIBRARY_PATH").value_or("");
  process::assign(launchers, {concat("LD_LIBRARY_PATH=", own->path.substr(0, own->path.rfind('/')),
                                     further.empty() ? "" : ":", further)});
  return launchers;
}

}  // namespace upmi::pmix
