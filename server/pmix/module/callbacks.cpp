#include "server/pmix/module/callbacks.hpp"

#include <algorithm>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>

#include "server/pmix/module/info.hpp"

namespace upmi::pmix {
namespace {

struct OpenFence {
  pmix_modex_cbfunc_t complete;
  void* token;
};

// A script may run several programs in a row, and a program's children may connect in its name.
struct Client {
  int generation = 0;
  int connections = 0;  // Those that have not finalized.
};

// libpmix passes no context to most callbacks, and calls them all on its one thread.
struct State {
  Listener listener;
  pmix_nspace_t name{};
  int size = 0;
  int local_size = 0;
  std::unordered_map<int, Client> clients;
  int newest_generation = 0;
  bool someone_finalized = false;   // In the newest generation.
  bool every_loss_is_fatal = true;  // Until a rank finalizes, or connects twice.

  std::mutex fences_mutex;  // release_fence() comes from the supervisor's thread.
  std::deque<OpenFence> fences;
};
std::optional<State> state;

bool is_ours(const pmix_proc_t& process) { return std::string_view{process.nspace} == state->name; }

// libpmix reports a fence once as many ranks are in it as the host is said to have. After a rank
// has finalized that would be never, so the host is then said to have one: the first rank to enter
// gives the doomed fence away.
void set_someone_finalized(bool finalized) {
  if (state->someone_finalized == finalized) return;
  state->someone_finalized = finalized;
  static pmix_info_t keep_job_info{.key = PMIX_REGISTER_NODATA,
                                   .value = {.type = PMIX_BOOL, .data = {.flag = true}}};
  PMIx_server_register_nspace(
      state->name, finalized ? 1 : state->local_size, &keep_job_info, 1,
      [](pmix_status_t, void*) {}, nullptr);
}

pmix_status_t on_connected(const pmix_proc_t* process, void*, pmix_op_cbfunc_t, void*) noexcept {
  const auto rank = static_cast<int>(process->rank);
  Client& client = state->clients[rank];
  if (client.connections++ > 0) {
    state->every_loss_is_fatal = false;
    return PMIX_OPERATION_SUCCEEDED;
  }
  if (++client.generation > state->newest_generation) {
    state->newest_generation = client.generation;
    set_someone_finalized(false);
  }
  state->listener.connected(state->listener.context, rank);
  return PMIX_OPERATION_SUCCEEDED;
}

pmix_status_t on_finalized(const pmix_proc_t* process, void*, pmix_op_cbfunc_t, void*) noexcept {
  const auto rank = static_cast<int>(process->rank);
  state->every_loss_is_fatal = false;
  if (Client& client = state->clients[rank]; client.connections > 0 && --client.connections == 0) {
    state->listener.finalized(state->listener.context, rank);
    if (client.generation == state->newest_generation) set_someone_finalized(true);
  }
  return PMIX_OPERATION_SUCCEEDED;
}

void note_lost(const pmix_proc_t* process) {
  if (process == nullptr || !is_ours(*process)) return;
  const auto rank = static_cast<int>(process->rank);
  if (Client& client = state->clients[rank]; client.connections > 0 && --client.connections == 0) {
    state->listener.disconnected(state->listener.context, rank);
  }
}

void on_lost(std::size_t, pmix_status_t, const pmix_proc_t* source, pmix_info_t info[],
             std::size_t info_count, pmix_info_t*, std::size_t,
             pmix_event_notification_cbfunc_fn_t done, void* token) noexcept {
  note_lost(source);
  // Losses that come close together are merged into one event.
  for (const pmix_info_t& item : std::span{info, info_count}) {
    if (std::string_view{item.key} == PMIX_PROCID && item.value.type == PMIX_PROC) {
      note_lost(item.value.data.proc);
    }
  }
  if (done != nullptr) done(PMIX_EVENT_ACTION_COMPLETE, nullptr, 0, nullptr, nullptr, token);
}

pmix_status_t on_abort(const pmix_proc_t* process, void*, int code, const char* message,
                       pmix_proc_t*, std::size_t, pmix_op_cbfunc_t done, void* token) noexcept {
  // Open MPI 4 says "N/A" where Open MPI 5 says nothing.
  std::string_view text = message == nullptr ? "" : message;
  if (text == "N/A") text = "";
  state->listener.aborted(state->listener.context, static_cast<int>(process->rank), code,
                          {text.data(), text.size()});
  done(PMIX_SUCCESS, token);
  return PMIX_SUCCESS;
}

bool is_whole_job(std::span<const pmix_proc_t> processes) {
  const auto is_wildcard = [](const pmix_proc_t& each) { return each.rank == PMIX_RANK_WILDCARD; };
  return std::all_of(processes.begin(), processes.end(), is_ours) &&
         (std::ssize(processes) == state->size ||
          std::any_of(processes.begin(), processes.end(), is_wildcard));
}

// libpmix completes a fence by itself when it lists ranks of this host alone.
pmix_status_t on_fence(const pmix_proc_t processes[], std::size_t process_count,
                       const pmix_info_t info[], std::size_t info_count, char* data,
                       std::size_t data_size, pmix_modex_cbfunc_t complete, void* token) noexcept {
  if (!is_whole_job({processes, process_count})) return PMIX_ERR_NOT_SUPPORTED;
  // libpmix counts a fence as full without the ranks that it has lost. Such a fence must not open:
  // it stays shut if the loss is about to end the job, and fails otherwise.
  const pmix_value_t* status = find_value({info, info_count}, PMIX_LOCAL_COLLECTIVE_STATUS);
  if (status != nullptr && status->data.status != PMIX_SUCCESS && !state->someone_finalized) {
    if (!state->every_loss_is_fatal)
      complete(status->data.status, nullptr, 0, token, nullptr, nullptr);
    return PMIX_SUCCESS;
  }
  {
    const std::lock_guard lock{state->fences_mutex};
    state->fences.push_back({complete, token});
  }
  state->listener.fence(state->listener.context, {data_size == 0 ? "" : data, data_size});
  return PMIX_SUCCESS;
}

// libpmix removes the files that ranks register with this call, but only if it has a handler.
pmix_status_t on_job_control(const pmix_proc_t*, const pmix_proc_t*, std::size_t,
                             const pmix_info_t*, std::size_t, pmix_info_cbfunc_t, void*) noexcept {
  return PMIX_ERR_NOT_SUPPORTED;
}

}  // namespace

pmix_server_module_t begin_listening(const JobShape& job, const Listener& listener) {
  state.emplace();
  state->listener = listener;
  PMIX_LOAD_NSPACE(state->name, job.name);
  state->size = job.size;
  state->local_size = std::count(job.host_of_rank, job.host_of_rank + job.size, job.this_host);

  pmix_server_module_t table{};
  table.client_connected = on_connected;
  table.client_finalized = on_finalized;
  table.abort = on_abort;
  table.fence_nb = on_fence;
  table.job_control = on_job_control;
  return table;
}

void watch_connections() {
  pmix_status_t lost = PMIX_ERR_LOST_CONNECTION;
  // Without a callback this waits, and returns the handler's number.
  const pmix_status_t number =
      PMIx_Register_event_handler(&lost, 1, nullptr, 0, on_lost, nullptr, nullptr);
  expect(std::min(number, PMIX_SUCCESS), "PMIx_Register_event_handler");
}

void release_fence(Bytes data) noexcept {
  std::unique_lock lock{state->fences_mutex};
  if (state->fences.empty()) return;
  const OpenFence fence = state->fences.front();
  state->fences.pop_front();
  lock.unlock();

  // libpmix reads the data later, on its own thread, and then hands it back.
  std::string* copy = std::make_unique<std::string>(data.data, data.size).release();
  fence.complete(
      PMIX_SUCCESS, copy->empty() ? nullptr : copy->data(), copy->size(), fence.token,
      [](void* used) { delete static_cast<std::string*>(used); }, copy);
}

}  // namespace upmi::pmix
