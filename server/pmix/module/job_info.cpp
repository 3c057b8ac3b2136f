#include "server/pmix/module/job_info.hpp"

#include <cstdlib>
#include <memory>

#include "server/pmix/module/info.hpp"

namespace upmi::pmix {
namespace {

template <class Piece>
void append_item(std::string& list, char separator, const Piece& item) {
  if (!list.empty()) list += separator;
  append(list, item);
}

void add_map(InfoList& info, const char* key, pmix_status_t (*encode)(const char*, char**),
             const std::string& plain) {
  char* encoded = nullptr;
  expect(encode(plain.c_str(), &encoded), key);
  const std::unique_ptr<char, decltype(&std::free)> owner{encoded, &std::free};
  info.add(key, encoded, PMIX_REGEX);
}

// From these two, libpmix works out each host's peers and each rank's place.
void add_maps(InfoList& info, const JobShape& job) {
  std::vector<std::string> ranks_by_host(job.host_count);
  for (int rank = 0; rank < job.size; ++rank) {
    append_item(ranks_by_host[job.host_of_rank[rank]], ',', rank);
  }
  std::string hosts;
  std::string ranks;
  for (int host = 0; host < job.host_count; ++host) {
    append_item(hosts, ',', job.host_names[host]);
    append_item(ranks, ';', ranks_by_host[host]);
  }
  add_map(info, PMIX_NODE_MAP, PMIx_generate_regex, hosts);
  add_map(info, PMIX_PROC_MAP, PMIx_generate_ppn, ranks);
}

// Once any rank has an entry of its own, libpmix no longer works out the places.
void add_programs(InfoList& info, const JobShape& job) {
  std::vector<int> placed(job.host_count);
  int rank = 0;
  for (int appnum = 0; appnum < job.program_count; ++appnum) {
    InfoList program;
    program.add_count(PMIX_APPNUM, appnum);
    program.add_count(PMIX_APP_SIZE, job.program_sizes[appnum]);
    program.add_rank(PMIX_APPLDR, rank);
    info.add_list(PMIX_APP_INFO_ARRAY, std::move(program));

    for (int app_rank = 0; app_rank < job.program_sizes[appnum]; ++app_rank, ++rank) {
      const int host = job.host_of_rank[rank];
      const int local_rank = placed[host]++;
      InfoList process;
      process.add_rank(PMIX_RANK, rank);
      process.add_count(PMIX_APPNUM, appnum);
      process.add_rank(PMIX_APP_RANK, app_rank);
      process.add_short(PMIX_LOCAL_RANK, local_rank);
      process.add_short(PMIX_NODE_RANK, local_rank);
      process.add_count(PMIX_NODEID, host);
      info.add_list(PMIX_PROC_DATA, std::move(process));
    }
  }
}

// When a host has all of a job's ranks, libpmix keeps their fences to itself, and opens one with an
// error if a rank leaves: the others then fail first, and take the blame. No parameter changes
// that. So libpmix is told of one more rank, on no host, and then given the true size to hand out.
void add_absent_rank(InfoList& info, const JobShape& job) {
  info.add_count(PMIX_JOB_SIZE, job.size + 1);
  InfoList process;
  process.add_rank(PMIX_RANK, job.size);
  process.add_count(PMIX_APPNUM, 0);
  info.add_list(PMIX_PROC_DATA, std::move(process));
}

void hand_out_true_size(const JobShape& job) {
  pmix_proc_t all{};
  PMIX_LOAD_PROCID(&all, job.name, PMIX_RANK_WILDCARD);
  pmix_value_t size{.type = PMIX_UINT32, .data = {.uint32 = static_cast<std::uint32_t>(job.size)}};
  expect(PMIx_Store_internal(&all, PMIX_JOB_SIZE, &size), "PMIx_Store_internal");

  pmix_value_t* stored = nullptr;
  expect(PMIx_Get(&all, PMIX_JOB_SIZE, nullptr, 0, &stored), "PMIx_Get");
  const bool agrees = stored->data.uint32 == size.data.uint32;
  PMIX_VALUE_RELEASE(stored);
  if (!agrees) throw std::runtime_error(concat(PMIx_Get_version(), " ignores the job's size"));
}

}  // namespace

void register_job_info(const JobShape& job, int local_size) {
  const bool has_all_ranks = local_size == job.size;
  InfoList info;
  if (has_all_ranks) {
    add_absent_rank(info, job);
  } else {
    info.add_count(PMIX_JOB_SIZE, job.size);
  }
  info.add_text(PMIX_JOBID, job.name);
  info.add_count(PMIX_UNIV_SIZE, job.size);
  info.add_count(PMIX_MAX_PROCS, job.size);
  info.add_count(PMIX_JOB_NUM_APPS, job.program_count);
  info.add_text(PMIX_TMPDIR, job.directory);
  info.add_text(PMIX_NSDIR, job.directory);
  info.add_flag(PMIX_TDIR_RMCLEAN, true);
  add_maps(info, job);
  add_programs(info, job);

  pmix_nspace_t name;
  PMIX_LOAD_NSPACE(name, job.name);
  expect(PMIx_server_register_nspace(name, local_size, info.data(), info.size(), nullptr, nullptr),
         "PMIx_server_register_nspace");
  if (has_all_ranks) hand_out_true_size(job);
}

}  // namespace upmi::pmix
