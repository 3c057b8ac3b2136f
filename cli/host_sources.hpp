// Reads the hosts that a request names, or that its scheduler or a variable gives it.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "cli/request.hpp"
#include "server/hosts/allocation.hpp"

namespace upmi::cli {

// Finds a host in a list that may name it with another case, domain or user.
class HostIndex {
 public:
  // `hosts` must outlive the index.
  explicit HostIndex(const std::vector<Host>& hosts);

  // Null if there is none, or more than one. A name with a user matches only that user's host.
  const Host* find(std::string_view name) const;
  // Slurm's name for a node need not be its host name.
  const Host* this_node() const;

 private:
  std::unordered_multimap<std::string, const Host*> hosts_;
};

// The hosts of `list`, with the name, the user and the port that `file` has for each.
HostList select_from(const HostIndex& file, const HostList& list);

// Whether a value such as "rsh,slurm" or "^slurm" lets Open MPI use that component.
bool selects(std::string_view choice, std::string_view component);

// Whether that launcher needs its scheduler's allocation, and reaches no other host.
inline bool is_schedulers(std::optional<Launcher> launcher) {
  return launcher == Launcher::slurm || launcher == Launcher::flux;
}

// The constructor and read() throw UsageError.
class HostSources {
 public:
  // Unless the job `may_spread`, only its options give it hosts.
  HostSources(const Request& request, bool may_spread);
  HostSources(const HostSources&) = delete;
  HostSources& operator=(const HostSources&) = delete;

  const Allocation& allocation() const { return allocation_; }
  // From the first source that names any host. Hosts that were given 0 slots are still there.
  const HostList& of_job() const { return of_job_; }
  bool is_from_scheduler() const { return is_from_scheduler_; }
  const std::vector<std::string>& notices() const { return notices_; }

  // The hosts of some options. Their lists select from their files, or else from `pool`.
  HostList read(const std::vector<HostSource>& sources, const HostPool& pool) const;
  // Applies the variables that give each host a number of slots. May return a notice.
  std::optional<std::string> apply_default_slots(std::vector<Host>& hosts) const;

 private:
  const HostList& default_hosts();
  HostList with_schedulers_slots(const HostList& file) const;

  const Request& request_;
  Allocation allocation_;
  std::optional<HostList> default_hosts_;  // Read when first needed.
  HostList of_job_;
  bool is_from_scheduler_ = false;
  std::vector<std::string> notices_;
};

}  // namespace upmi::cli
