#include "server/pmix/module/job_info.hpp"

#include <cstdlib>
#include <memory>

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

}  // namespace

InfoList describe_job(const JobShape& job) {
  InfoList info;
  info.add_text(PMIX_JOBID, job.name);
  info.add_count(PMIX_JOB_SIZE, job.size);
  info.add_count(PMIX_UNIV_SIZE, job.size);
  info.add_count(PMIX_MAX_PROCS, job.size);
  info.add_count(PMIX_JOB_NUM_APPS, job.program_count);
  info.add_text(PMIX_TMPDIR, job.directory);
  info.add_text(PMIX_NSDIR, job.directory);
  info.add_flag(PMIX_TDIR_RMCLEAN, true);
  add_maps(info, job);
  add_programs(info, job);
  return info;
}

}  // namespace upmi::pmix
