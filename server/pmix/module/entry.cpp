// The module's table: starts and halts libpmix's server.
#include <semaphore.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>

#include "libupmi/base/errors.hpp"
#include "server/pmix/module/callbacks.hpp"
#include "server/pmix/module/info.hpp"
#include "server/pmix/module/job_info.hpp"
#include "server/pmix/module/names.hpp"
#include "server/pmix/module/table.hpp"

namespace upmi::pmix {
namespace {

bool running = false;
pmix_nspace_t job_name;

template <class Body>
const char* error_of(Body body) noexcept {
  static std::string text;
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    text = explain(error);
    return text.c_str();
  }
}

pmix_proc_t process_of(int rank) {
  pmix_proc_t process{};
  PMIX_LOAD_PROCID(&process, job_name, rank);
  return process;
}

void start_library(const JobShape& job, const Listener& listener) {
  InfoList options;
  options.add_text(PMIX_SERVER_TMPDIR, job.directory);
  options.add_text(PMIX_SYSTEM_TMPDIR, job.directory);
  options.add_text(PMIX_HOSTNAME, job.host_names[job.this_host]);
  options.add_count(PMIX_NODEID, job.this_host);
  // Finding the topology is slow, and each rank of Open MPI would do it again.
  options.add_flag(PMIX_SERVER_SHARE_TOPOLOGY, true);
  options.add_text(PMIX_SERVER_NSPACE, concat(job.name, "-server"));
  options.add_rank(PMIX_SERVER_RANK, job.this_host);
  if (job.port != 0) options.add(PMIX_TCP_IPV4_PORT, &job.port, PMIX_INT);
  pmix_server_module_t callbacks = begin_listening(job, listener);
  serve_names(callbacks, listener);
  expect(PMIx_server_init(&callbacks, options.data(), options.size()), "PMIx_server_init");
  running = true;
  watch_connections();
}

void register_job(const JobShape& job) {
  std::vector<int> ranks;
  for (int rank = 0; rank < job.size; ++rank) {
    if (job.host_of_rank[rank] == job.this_host) ranks.push_back(rank);
  }
  register_job_info(job, static_cast<int>(ranks.size()));
  for (const int rank : ranks) {
    const pmix_proc_t process = process_of(rank);
    expect(PMIx_server_register_client(&process, geteuid(), getegid(), nullptr, nullptr, nullptr),
           "PMIx_server_register_client");
  }
}

// libpmix runs a call's callback on its own thread, even if the call finds nothing to do.
void run_on_library_thread(pmix_op_cbfunc_t task) {
  const pmix_proc_t nobody{.nspace = "upmi-nobody"};
  PMIx_server_deregister_client(&nobody, task, nullptr);
}

// PMIx_server_finalize can hang or crash once a rank has died in its handshake (libpmix 4.2 frees
// that rank twice). So libpmix's thread is given a task that never returns, and goes with the
// process.
void halt() noexcept {
  if (!running) return;
  running = false;
  static sem_t halted;
  sem_init(&halted, 0, 0);
  run_on_library_thread([](pmix_status_t, void*) {
    sem_post(&halted);
    for (;;) pause();
  });
  // The thread may be reading from a rank that is stopped, which must not delay the kill for long.
  timespec limit{};
  clock_gettime(CLOCK_MONOTONIC, &limit);
  ++limit.tv_sec;
  sem_clockwait(&halted, CLOCK_MONOTONIC, &limit);
}

const char* start(const JobShape* job, const Listener* listener) noexcept {
  if (job_name[0] != '\0') return "this process has already had a PMIx server";
  PMIX_LOAD_NSPACE(job_name, job->name);
  const char* error = error_of([&] {
    start_library(*job, *listener);
    register_job(*job);
  });
  if (error != nullptr) halt();
  return error;
}

const char* environment(int rank, AddVariable add, void* context) noexcept {
  const pmix_proc_t process = process_of(rank);
  char** variables = nullptr;
  const pmix_status_t status = PMIx_server_setup_fork(&process, &variables);
  for (char** variable = variables; variable != nullptr && *variable != nullptr; ++variable) {
    add(context, *variable);
    std::free(*variable);
  }
  std::free(variables);
  return error_of([&] { expect(status, "PMIx_server_setup_fork"); });
}

}  // namespace

}  // namespace upmi::pmix

extern "C" const upmi::pmix::ModuleTable upmi_pmix_module = {
    .release = UPMI_RELEASE,
    .start = upmi::pmix::start,
    .environment = upmi::pmix::environment,
    .release_fence = upmi::pmix::release_fence,
    .answer_name = upmi::pmix::answer_name,
    .halt = upmi::pmix::halt,
};
