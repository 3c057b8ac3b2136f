#include "server/pmix/host/job_info.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <map>
#include <memory>

#include "server/pmix/host/calls.hpp"
#include "server/pmix/host/info.hpp"

namespace upmi::pmix::host {
namespace {

using OwnedText = std::unique_ptr<char, decltype(&std::free)>;

std::map<int, std::vector<int>> local_ranks;  // By namespace.

std::string folder_of(int nspace) { return concat(setup.directory, '/', nspace); }

template <class Items>
std::string joined(const Items& items, char separator) {
  std::string list;
  for (const auto& item : items) append(list, item, separator);
  if (!list.empty()) list.pop_back();
  return list;
}

void add_map(InfoList& info, const char* key, pmix_status_t (*encode)(const char*, char**),
             const std::string& plain) {
  char* encoded = nullptr;
  expect(encode(plain.c_str(), &encoded), key);
  info.add(key, OwnedText(encoded, &std::free).get(), PMIX_REGEX);
}

// A host has the same number in every namespace, whereas the maps alone would count from 0.
void add_hosts(InfoList& info, const std::map<int, std::vector<int>>& ranks_by_host) {
  std::vector<std::string> names;
  std::vector<std::string> lists;
  for (const auto& [host, ranks] : ranks_by_host) {
    names.push_back(setup.host_names.at(host));
    lists.push_back(joined(ranks, ','));
    InfoList node;
    node.add_count(PMIX_NODEID, host);
    node.add_text(PMIX_HOSTNAME, names.back());
    info.add_list(PMIX_NODE_INFO_ARRAY, std::move(node));
  }
  add_map(info, PMIX_NODE_MAP, PMIx_generate_regex, joined(names, ','));
  add_map(info, PMIX_PROC_MAP, PMIx_generate_ppn, joined(lists, ';'));
}

// From these Open MPI learns which ranks share a core, a cache or a package.
void add_locality(InfoList& process, const std::vector<int>& cpus) {
  if (cpus.empty()) return;
  const std::string list = "hwloc:" + joined(cpus, ',');
  pmix_cpuset_t set{};
  char* locality = nullptr;
  expect(PMIx_Parse_cpuset_string(list.c_str(), &set), "PMIx_Parse_cpuset_string");
  const pmix_status_t status = PMIx_server_generate_locality_string(&set, &locality);
  const OwnedText owner(locality, &std::free);
  PMIx_Cpuset_destruct(&set);
  expect(status, "PMIx_server_generate_locality_string");
  process.add_text(PMIX_CPUSET, list);
  if (locality != nullptr) process.add_text(PMIX_LOCALITY_STRING, locality);
}

// Once any rank has an entry of its own, libpmix no longer works out the places.
void add_programs(InfoList& info, const AddNamespace& wanted,
                  const std::vector<int>& host_of_rank) {
  std::map<int, int> placed;
  int rank = 0;
  for (int appnum = 0; appnum < std::ssize(wanted.programs); ++appnum) {
    const Program& program = wanted.programs[appnum];
    InfoList app;
    app.add_count(PMIX_APPNUM, appnum);
    app.add_count(PMIX_APP_SIZE, program.count);
    app.add_rank(PMIX_APPLDR, rank);
    app.add_text(PMIX_WDIR, program.directory);
    app.add_text(PMIX_APP_ARGV, joined(program.argv, ' '));
    info.add_list(PMIX_APP_INFO_ARRAY, std::move(app));

    for (int app_rank = 0; app_rank < program.count; ++app_rank, ++rank) {
      const int host = host_of_rank.at(rank);
      const int local_rank = placed[host]++;
      const bool is_here = host == setup.host;
      InfoList process;
      process.add_rank(PMIX_RANK, rank);
      process.add_count(PMIX_APPNUM, appnum);
      process.add_rank(PMIX_APP_RANK, app_rank);
      process.add_short(PMIX_LOCAL_RANK, local_rank);
      process.add_short(PMIX_NODE_RANK, local_rank + (is_here ? wanted.first_node_rank : 0));
      process.add_count(PMIX_NODEID, host);
      if (is_here && !wanted.cpus.empty()) add_locality(process, wanted.cpus.at(local_rank));
      info.add_list(PMIX_PROC_DATA, std::move(process));
    }
  }
}

void add_job(InfoList& info, const AddNamespace& wanted) {
  info.add_count(PMIX_JOB_SIZE, wanted.placement.size);
  info.add_text(PMIX_JOBID, namespace_name(setup.job, wanted.nspace));
  info.add_count(PMIX_UNIV_SIZE, std::max(setup.universe, wanted.placement.size));
  info.add_count(PMIX_MAX_PROCS, std::max(setup.universe, wanted.placement.size));
  info.add_count(PMIX_JOB_NUM_APPS, wanted.programs.size());
  info.add_text(PMIX_TMPDIR, setup.directory);
  info.add_text(PMIX_NSDIR, folder_of(wanted.nspace));
  info.add_flag(PMIX_TDIR_RMCLEAN, true);
  info.add_text(PMIX_CREDENTIAL, setup.transport_key);
  // Open MPI 5 takes its mere presence for true.
  if (wanted.oversubscribed) info.add_flag(PMIX_NODE_OVERSUBSCRIBED, true);
  if (!wanted.parent) return;
  const pmix_proc_t parent = proc_of(wanted.parent->nspace, wanted.parent->rank);
  info.add_flag(PMIX_SPAWNED, true);
  info.add(PMIX_PARENT_ID, &parent, PMIX_PROC);
}

}  // namespace

void add_namespace(const AddNamespace& wanted) {
  std::map<int, std::vector<int>> ranks_by_host;
  std::vector<int> host_of_rank(wanted.placement.size);
  for (const int host : wanted.placement.hosts()) {
    ranks_by_host[host] = wanted.placement.ranks_on(host);
    for (const int rank : ranks_by_host[host]) host_of_rank[rank] = host;
  }
  InfoList info;
  add_job(info, wanted);
  add_hosts(info, ranks_by_host);
  add_programs(info, wanted, host_of_rank);

  const std::vector<int>& ranks = local_ranks[wanted.nspace] = ranks_by_host[setup.host];
  if (!ranks.empty()) mkdir(folder_of(wanted.nspace).c_str(), 0700);
  expect(
      PMIx_server_register_nspace(proc_of(wanted.nspace, 0).nspace, static_cast<int>(ranks.size()),
                                  info.data(), info.size(), nullptr, nullptr),
      "PMIx_server_register_nspace");
  for (const int rank : ranks) {
    const pmix_proc_t proc = proc_of(wanted.nspace, rank);
    expect(PMIx_server_register_client(&proc, geteuid(), getegid(), nullptr, nullptr, nullptr),
           "PMIx_server_register_client");
  }
  if (ranks.empty()) blank_topology(wanted.nspace);
}

// libpmix puts the host's topology into each namespace's job info, three times over as XML. It
// leaks a copy of that info whenever a rank of another namespace connects or reads. It has no call
// to remove a key.
void blank_topology(int nspace) {
  const pmix_proc_t all = proc_of(nspace, PMIX_RANK_WILDCARD);
  char nothing[] = "";
  pmix_value_t value{.type = PMIX_STRING, .data = {.string = nothing}};
  for (const char* key : {PMIX_HWLOC_XML_V1, PMIX_HWLOC_XML_V2, PMIX_LOCAL_TOPO}) {
    expect(PMIx_Store_internal(&all, key, &value), "PMIx_Store_internal");
  }
}

void drop_namespace(int nspace) {
  for (const int rank : local_ranks[nspace]) {
    const pmix_proc_t proc = proc_of(nspace, rank);
    PMIx_server_deregister_client(&proc, nullptr, nullptr);
  }
  local_ranks.erase(nspace);
  PMIx_server_deregister_nspace(proc_of(nspace, 0).nspace, nullptr, nullptr);
  std::error_code ignored;
  std::filesystem::remove_all(folder_of(nspace), ignored);
}

void drop_all_namespaces() {
  while (!local_ranks.empty()) drop_namespace(local_ranks.begin()->first);
}

}  // namespace upmi::pmix::host
