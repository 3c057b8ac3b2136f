#include "cli/host_sources.hpp"

#include <unistd.h>

#include <algorithm>

#include "cli/host_flux.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/text_file.hpp"

namespace upmi::cli {
namespace {

// --launcher slurm and flux each name their scheduler. Otherwise the innermost allocation counts.
Allocation find_allocation_for(const Request& request) {
  const bool is_flux = request.launcher == Launcher::flux
                           ? environment_variable("FLUX_URI").has_value()
                           : request.launcher != Launcher::slurm && is_flux_innermost();
  if (!is_flux) return find_allocation();
  // Asking Flux takes time, which each task of a farm can avoid.
  if (request.launcher == Launcher::local) return {};
  if (auto allocation = ask_flux_for_allocation(request.tree.connect_timeout)) return *allocation;
  return request.launcher == Launcher::flux ? Allocation{} : find_allocation();
}

// An allocation that cannot be used is an error only if the job depends on it.
Allocation read_allocation(const Request& request, bool needed) try {
  Allocation allocation = find_allocation_for(request);
  const bool counts = selects(request.host_defaults.allocators, allocation.component);
  return counts ? std::move(allocation) : Allocation{};
} catch (const UsageError&) {
  if (needed) throw;
  return {};
}

std::optional<int> slot_count(std::string_view text) {
  const std::optional<int> count = parse_number<int>(text);
  return count > 0 && count <= max_ranks ? count : std::nullopt;
}

// Intel MPI keeps to a scheduler's slots unless it is told not to.
bool intel_overrules_scheduler() {
  const auto respect = environment_variable("I_MPI_JOB_RESPECT_PROCESS_PLACEMENT");
  return respect == "0" || respect == "off" || respect == "no" || respect == "disable";
}

// If `source` cannot be read and looks like the other kind, the error names that kind's option.
void add_source(HostList& hosts, const HostSource& source) try {
  if (!source.is_file) return hosts.add_list(source.text, source.place + source.option);
  at_place(source.place, [&] { hosts.add_file(source.text); });
} catch (const UsageError& error) {
  const bool is_path = contains_any(source.text, {"/"}) || access(source.text.c_str(), F_OK) == 0;
  if (!source.is_file && is_path)
    throw UsageError(concat(error.what(), "; for a file of hosts, use -f"));
  if (source.is_file && !is_path && contains_any(source.text, {",", ":", "["}))
    throw UsageError(concat(error.what(), "; for a list of hosts, use -H"));
  throw;
}

}  // namespace

HostIndex::HostIndex(const std::vector<Host>& hosts) {
  for (const Host& host : hosts) hosts_.emplace(short_host_key(without_user(host.name)), &host);
}

const Host* HostIndex::find(std::string_view name) const {
  const bool has_user = name != without_user(name);
  std::vector<const Host*> alike;
  auto [each, end] = hosts_.equal_range(short_host_key(without_user(name)));
  for (; each != end; ++each) {
    const std::string_view listed = each->second->name;
    if (host_key(listed) == host_key(name)) return each->second;
    if (is_same_host(has_user ? listed : without_user(listed), name)) alike.push_back(each->second);
  }
  return alike.size() == 1 ? alike.front() : nullptr;
}

const Host* HostIndex::this_node() const {
  const Host* named = find(environment_variable("SLURMD_NODENAME").value_or(""));
  return named != nullptr ? named : find(host_name());
}

// As under mpirun, the list has its own order and slots.
HostList select_from(const HostIndex& file, const HostList& list) {
  return list.rewritten([&](const Host& host) {
    const Host* entry = file.find(host.name);
    if (entry == nullptr) return host;
    return Host{entry->name, host.slots, host.port != 0 ? host.port : entry->port};
  });
}

bool selects(std::string_view choice, std::string_view component) {
  const bool excludes = choice.starts_with('^');
  const bool is_listed =
      std::ranges::count(split(choice.substr(excludes ? 1 : 0), ','), component) > 0;
  return choice.empty() || is_listed != excludes;
}

HostSources::HostSources(const Request& request, bool may_spread) : request_(request) {
  const auto hydras_file =
      may_spread ? given_variable({"HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE"}) : std::nullopt;
  const bool needs_defaults = may_spread && request.host_sources.empty() && !hydras_file;
  allocation_ = read_allocation(request, needs_defaults || is_schedulers(request.launcher));
  const HostPool pool = [this]() -> const std::vector<Host>& { return default_hosts().hosts(); };
  if (!request.host_sources.empty()) {
    of_job_ = read(request.host_sources, pool);
  } else if (hydras_file) {
    HostList file(pool);
    file.add_default_file(std::string(hydras_file->value), hydras_file->name);
    of_job_ = with_schedulers_slots(file);
  } else if (may_spread) {
    of_job_ = default_hosts();
    is_from_scheduler_ = !allocation_.nodes.hosts().empty();
  }
  notices_ = of_job_.notices();
  if (needs_defaults && !allocation_.notice.empty()) notices_.push_back(allocation_.notice);
}

HostList HostSources::read(const std::vector<HostSource>& sources, const HostPool& pool) const {
  HostList files(pool);
  for (const HostSource& source : sources) {
    if (source.is_file) add_source(files, source);
  }
  files = with_schedulers_slots(files);
  const HostPool in_files = [&]() -> const std::vector<Host>& { return files.hosts(); };
  HostList lists(files.hosts().empty() ? pool : in_files);
  for (const HostSource& source : sources) {
    if (!source.is_file) add_source(lists, source);
  }
  return lists.hosts().empty() ? files : select_from(HostIndex(files.hosts()), lists);
}

// Open MPI uses its default hosts only outside of any allocation.
const HostList& HostSources::default_hosts() {
  if (!allocation_.nodes.hosts().empty()) return allocation_.nodes;
  if (default_hosts_) return *default_hosts_;
  HostList& hosts = default_hosts_.emplace();
  const HostDefaults& defaults = request_.host_defaults;
  if (defaults.list && defaults.list->text != "none") {
    hosts.add_list(defaults.list->text, defaults.list->origin);
  } else if (defaults.file && defaults.file->text != "none") {
    // The file that Open MPI installs holds only comments.
    hosts.add_default_file(defaults.file->text, defaults.file->origin, HostList::Empty::allowed);
  }
  return hosts;
}

// A file that repeats a host has a line for each slot, so there a bare name already has its count.
HostList HostSources::with_schedulers_slots(const HostList& file) const {
  if (file.hosts().empty() || file.has_repeats()) return file;
  const HostIndex nodes(allocation_.nodes.hosts());
  return file.with_default_slots([&](const Host& host) {
    const Host* node = nodes.find(without_user(host.name));
    if (node == nullptr && is_this_host(host.name)) node = nodes.this_node();
    return node != nullptr ? node->slots : 0;
  });
}

std::optional<std::string> HostSources::apply_default_slots(std::vector<Host>& hosts) const {
  const Layout& layout = request_.spec.layout;
  if (layout.ranks_per_host != 0 || layout.ranks_per_unit != 0) return std::nullopt;
  const std::optional<Setting>& open_mpis = request_.host_defaults.slots;
  const auto intels = environment_variable("I_MPI_PERHOST");
  const bool intels_applies = intels && (!is_from_scheduler_ || intel_overrules_scheduler());
  bool ignores_intels = false;
  for (Host& host : hosts) {
    if (host.slots == no_room) continue;
    if (open_mpis && host.slots == 0) {
      host.slots = slot_count(open_mpis->text).value_or(0);
      if (host.slots == 0) {
        throw UsageError(
            concat(open_mpis->origin, " needs a number of slots, not ", quote(open_mpis->text),
                   "; give one with --ppn, or use an option such as --map-by ppr:1:core"));
      }
    }
    if (!intels_applies || (host.slots != 0 && !request_.host_sources.empty())) continue;
    host.slots = slot_count(*intels).value_or(host.slots);
    ignores_intels = !slot_count(*intels);
  }
  if (!ignores_intels) return std::nullopt;
  return concat("ignoring I_MPI_PERHOST=", printable(intels.value_or(""), 80),
                ", which is not a number of slots; give one with --ppn");
}

}  // namespace upmi::cli
