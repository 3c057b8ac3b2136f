#include "server/pmix/module/names.hpp"

#include <functional>
#include <map>
#include <mutex>

#include "server/pmix/module/info.hpp"

namespace upmi::pmix {
namespace {

using Answer = std::function<void(bool succeeded, const std::string& port)>;

Listener listener;
std::mutex requests_mutex;            // Answers come from the supervisor's thread.
std::multimap<int, Answer> requests;  // By rank, the oldest first.

int hold(const pmix_proc_t& asker, Answer answer) {
  const std::lock_guard lock{requests_mutex};
  return requests.emplace(static_cast<int>(asker.rank), std::move(answer))->first;
}

Answer status_answer(pmix_op_cbfunc_t done, void* token, pmix_status_t failure) {
  return
      [=](bool succeeded, const std::string&) { done(succeeded ? PMIX_SUCCESS : failure, token); };
}

bool is_one_key(char** keys) { return keys != nullptr && keys[0] != nullptr && keys[1] == nullptr; }

// MPI asks about one name at a time, and its ports are text. PMIx allows more, which is refused.
pmix_status_t on_publish(const pmix_proc_t* asker, const pmix_info_t info[], std::size_t info_count,
                         pmix_op_cbfunc_t done, void* token) noexcept {
  const pmix_info_t* name = nullptr;
  for (const pmix_info_t& item : std::span{info, info_count}) {
    if (std::string_view{item.key}.starts_with("pmix.")) continue;  // A directive.
    if (name != nullptr) return PMIX_ERR_NOT_SUPPORTED;
    name = &item;
  }
  if (name == nullptr || name->value.type != PMIX_STRING || name->value.data.string == nullptr) {
    return PMIX_ERR_NOT_SUPPORTED;
  }
  const int rank = hold(*asker, status_answer(done, token, PMIX_ERR_DUPLICATE_KEY));
  listener.publish(listener.context, rank, name->key, name->value.data.string);
  return PMIX_SUCCESS;
}

pmix_status_t on_lookup(const pmix_proc_t* asker, char** keys, const pmix_info_t info[],
                        std::size_t info_count, pmix_lookup_cbfunc_t done, void* token) noexcept {
  if (!is_one_key(keys) || find_value({info, info_count}, PMIX_WAIT) != nullptr) {
    return PMIX_ERR_NOT_SUPPORTED;
  }
  pmix_pdata_t entry{.proc = *asker};
  entry.proc.rank = PMIX_RANK_WILDCARD;  // Who published is not kept.
  PMIX_LOAD_KEY(entry.key, keys[0]);
  const int rank = hold(*asker, [=](bool found, std::string port) mutable {
    if (!found) return done(PMIX_ERR_NOT_FOUND, nullptr, 0, token);
    entry.value = {.type = PMIX_STRING, .data = {.string = port.data()}};
    done(PMIX_SUCCESS, &entry, 1, token);
  });
  listener.lookup(listener.context, rank, keys[0]);
  return PMIX_SUCCESS;
}

pmix_status_t on_unpublish(const pmix_proc_t* asker, char** keys, const pmix_info_t*, std::size_t,
                           pmix_op_cbfunc_t done, void* token) noexcept {
  if (!is_one_key(keys)) return PMIX_ERR_NOT_SUPPORTED;
  const int rank = hold(*asker, status_answer(done, token, PMIX_ERR_NOT_FOUND));
  listener.unpublish(listener.context, rank, keys[0]);
  return PMIX_SUCCESS;
}

}  // namespace

void serve_names(pmix_server_module_t& table, const Listener& to) {
  listener = to;
  table.publish = on_publish;
  table.lookup = on_lookup;
  table.unpublish = on_unpublish;
}

void answer_name(int rank, bool succeeded, Bytes port) noexcept {
  std::unique_lock lock{requests_mutex};
  const auto oldest = requests.lower_bound(rank);
  if (oldest == requests.end() || oldest->first != rank) return;
  const auto request = requests.extract(oldest);
  lock.unlock();
  request.mapped()(succeeded, {port.data, port.size});
}

}  // namespace upmi::pmix
