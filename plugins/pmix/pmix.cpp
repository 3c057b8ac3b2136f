// PMIx: Open MPI's mpirun, PRRTE and srun --mpi=pmix.
//
// PMIx takes seconds to admit that a key is missing, and may answer for a replaced key from its
// cache. So at each barrier a rank publishes one bundle of records under a key never used before,
// and readers replay an owner's bundles in order.
#include <pmix.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "libupmi/base/launch.hpp"
#include "libupmi/base/waiting.hpp"
#include "libupmi/wire/fast.hpp"
#include "plugins/common/rank_claim.hpp"
#include "plugins/common/table.hpp"
#include "plugins/pmix/open_mpi.hpp"
#include "plugins/pmix/server_connection.hpp"

namespace upmi::plugins {
namespace {

void check_pmix(const char* function, pmix_status_t status) {
  if (status == PMIX_SUCCESS) return;
  throw Failure(UPMI_ELAUNCHER, function, " failed: ", PMIx_Error_string(status));
}

pmix_info_t flag(std::string_view name) {
  pmix_info_t info{};
  name.copy(info.key, PMIX_MAX_KEYLEN);
  info.value.type = PMIX_BOOL;
  info.value.data.flag = true;
  return info;
}

struct ReleaseValue {
  void operator()(pmix_value_t* value) const { PMIX_VALUE_RELEASE(value); }
};
using Value = std::unique_ptr<pmix_value_t, ReleaseValue>;

// Open MPI 4's mpirun crashes on a value of 4 MiB, so a bundle goes in parts. A part's first byte
// says whether another follows.
constexpr std::size_t part_size = std::size_t{1} << 20;
constexpr char more_follows = '+';
constexpr char last_part = '.';

// What the clients of this process share. libpmix counts their inits, and those of an MPI library.
struct Clients {
  std::atomic<pid_t> process = 0;
  std::mutex mutex;
  int open = 0;
  int left_open = 0;          // Destroyed without a finalize.
  pmix::ServerSocket socket;  // If a client's init opened it, under another launcher's server.
  int overlapped = 0;
  bool init_is_stuck = false;
  // The server keeps a job's bundles, so a later client must not reuse their keys.
  std::uint32_t barriers = 0;
  std::mutex fence;  // libpmix cannot tell two of them apart.
};
constinit Clients clients;

// A server would take a worker of this rank for the rank itself.
void claim_pmix_rank() {
  if (const auto ancestor = pmix::connected_ancestor()) throw rank_is_taken_by(*ancestor);
  // upmi's server refuses a second process itself, and takes a new one after a finalize.
  if (pmix_server_is_ours()) return;
  claim_rank(concat(pmix::server_uri(), ' ', environment_variable("PMIX_NAMESPACE").value_or(""),
                    ' ', environment_variable("PMIX_RANK").value_or("")));
}

// Once a rank has finalized, the shared-memory store of libpmix 4 lacks data that MPI_Init needs.
// The server's own store still has it. Replacing a variable's value is safe beside other threads.
void avoid_shared_store() {
  const std::string_view stores = environment_variable("PMIX_GDS_MODULE").value_or("");
  if (stores.starts_with("ds") && stores.ends_with(",hash")) setenv("PMIX_GDS_MODULE", "hash", 1);
}

// Shared with calls that may be abandoned at a deadline.
struct Connection {
  pmix_proc_t self{};
  int size = 0;
  std::string fetched;
  std::string prefix = "upmi1.";  // upmi's server knows libupmi by it.

  std::string part_key(std::uint32_t barrier, int part) const {
    return concat(prefix, barrier, '.', part);
  }

  pmix_proc_t process(pmix_rank_t rank) const {
    pmix_proc_t other = self;
    other.rank = rank;
    return other;
  }

  void join() {
    check_pmix("PMIx_Init", PMIx_Init(&self, nullptr, 0));
    const pmix_proc_t job = process(PMIX_RANK_WILDCARD);
    pmix_value_t* found = nullptr;
    check_pmix("PMIx_Get of the job's size", PMIx_Get(&job, PMIX_JOB_SIZE, nullptr, 0, &found));
    const Value value(found);
    if (value->type == PMIX_UINT32) size = static_cast<int>(value->data.uint32);
  }

  void commit(std::uint32_t barrier, std::string_view bundle) const {
    for (int part = 0; part == 0 || !bundle.empty(); ++part) {
      std::string bytes =
          concat(bundle.size() > part_size ? more_follows : last_part, bundle.substr(0, part_size));
      bundle.remove_prefix(bytes.size() - 1);
      pmix_value_t value{};
      value.type = PMIX_BYTE_OBJECT;
      value.data.bo = {bytes.data(), bytes.size()};
      check_pmix("PMIx_Put", PMIx_Put(PMIX_GLOBAL, part_key(barrier, part).c_str(), &value));
    }
    check_pmix("PMIx_Commit", PMIx_Commit());
  }

  void publish(std::uint32_t barrier, std::string_view bundle) const {
    const std::lock_guard lock(clients.fence);
    commit(barrier, bundle);
    const pmix_proc_t job = process(PMIX_RANK_WILDCARD);
    const pmix_info_t collect = flag(PMIX_COLLECT_DATA);
    check_pmix("PMIx_Fence", PMIx_Fence(&job, 1, &collect, 1));
  }

  void fetch_bundle(int owner, std::uint32_t barrier) {
    const pmix_proc_t peer = process(static_cast<pmix_rank_t>(owner));
    fetched.clear();
    for (int part = 0;; ++part) {
      pmix_value_t* found = nullptr;
      check_pmix("PMIx_Get", PMIx_Get(&peer, part_key(barrier, part).c_str(), nullptr, 0, &found));
      const Value value(found);
      if (value->type != PMIX_BYTE_OBJECT || value->data.bo.size == 0) {
        check_pmix("PMIx_Get", PMIX_ERR_TYPE_MISMATCH);
      }
      fetched.append(value->data.bo.bytes + 1, value->data.bo.size - 1);
      if (value->data.bo.bytes[0] != more_follows) return;
    }
  }

  void fetch_mapping() {
    const pmix_proc_t job = process(PMIX_RANK_WILDCARD);
    const pmix_info_t local_only = flag(PMIX_OPTIONAL);
    pmix_value_t* found = nullptr;
    fetched.clear();
    if (PMIx_Get(&job, PMIX_ANL_MAP, &local_only, 1, &found) != PMIX_SUCCESS) return;
    const Value value(found);
    if (value->type == PMIX_STRING && value->data.string != nullptr) fetched = value->data.string;
  }
};

// One client's state behind the plugin table. It holds one of libpmix's counted inits, and a copy
// of the records that it has read. Calls never overlap, except that `abort` may come at any time.
class Pmix {
 public:
  // Without a server, libpmix would pose as a job of one rank.
  static void probe(const upmi_host& /*host*/) { require_pmix_server(); }

  Pmix(const upmi_host& /*host*/, upmi_deadline deadline, upmi_job& job) {
    // libpmix would wait for a thread that the fork has left behind.
    if (pid_t owner = 0;
        !clients.process.compare_exchange_strong(owner, process_) && owner != process_) {
      throw Failure(UPMI_ESTATE, "the PMIx connection belongs to the process that forked this one");
    }
    const std::lock_guard lock(clients.mutex);
    if (clients.init_is_stuck) throw Failure(UPMI_ESTATE, "an earlier init is still running");
    claim_pmix_rank();
    pmix::redirect_open_mpi();
    const bool may_reconnect = !pmix_server_is_ours();
    const auto earlier =
        may_reconnect ? pmix::sockets_to_server() : std::vector<pmix::ServerSocket>();
    try {
      call_foreign(deadline, [pmix = pmix_] { pmix->join(); });
    } catch (const Failure& failure) {
      clients.init_is_stuck = failure.status == UPMI_ETIMEDOUT;
      throw;
    }
    if (may_reconnect) {
      for (const pmix::ServerSocket& socket : pmix::sockets_to_server()) {
        if (std::ranges::count(earlier, socket) == 0) clients.socket = socket;
      }
    }
    // This init keeps the count above zero, so these return at once.
    for (; clients.left_open > 0; --clients.left_open) PMIx_Finalize(nullptr, 0);
    is_first_ = clients.open++ == 0;
    if (!is_first_) append(pmix_->prefix, 'c', ++clients.overlapped, '.');
    barrier_at_init_ = last_barrier_ = all_read_until_ = is_first_ ? clients.barriers : 0;
    job.rank = static_cast<int>(pmix_->self.rank);
    job.rank_count = pmix_->size;
    job.name = pmix_->self.nspace;
    job.key_max = UPMI_KEY_MAX;
    job.value_max = UPMI_VALUE_MAX;
    job.flags = UPMI_JOB_HIDES_PUTS;
  }

  Pmix(const Pmix&) = delete;
  Pmix& operator=(const Pmix&) = delete;
  ~Pmix() {
    if (is_open_ && process_ == getpid()) leave(false);
  }

  void exchange(std::span<const upmi_entry> entries, upmi_deadline deadline) {
    std::string bundle;
    for (const upmi_entry& entry : entries) {
      wire::fast::append_record(bundle, {view(entry.key), view(entry.value)});
    }
    ++last_barrier_;
    call_foreign(deadline, [pmix = pmix_, barrier = last_barrier_, bundle = std::move(bundle)] {
      pmix->publish(barrier, bundle);
    });
  }

  std::optional<std::string_view> get(int owner, std::string_view key, upmi_deadline deadline) {
    if (key == "PMI_process_mapping") {
      call_foreign(deadline, [pmix = pmix_] { pmix->fetch_mapping(); });
      if (pmix_->fetched.empty()) return std::nullopt;
      return pmix_->fetched;
    }
    if (owner != UPMI_ANY_RANK) {
      catch_up(owner, deadline);
    } else if (all_read_until_ != last_barrier_) {
      for (int each = 0; each < pmix_->size; ++each) catch_up(each, deadline);
      all_read_until_ = last_barrier_;
    }
    const auto found = store_.find(key);
    if (found == store_.end()) return std::nullopt;
    return found->second.text;
  }

  void abort(int code, const char* message) {
    check_pmix("PMIx_Abort", PMIx_Abort(exit_status(code), message, nullptr, 0));
  }

  void finalize(upmi_deadline deadline) {
    const bool is_ours = pmix_server_is_ours();
    // upmi's server recognises libupmi by its keys, so a client that has put none puts one now.
    const bool is_unknown = last_barrier_ == barrier_at_init_ && is_ours;
    call_foreign(deadline, [pmix = pmix_, is_unknown] {
      if (is_unknown) pmix->commit(0, "");
      const std::lock_guard lock(clients.mutex);
      pmix::finalize_without_hanging_up(
          clients.open == 1 ? clients.socket : pmix::ServerSocket{},
          [] { check_pmix("PMIx_Finalize", PMIx_Finalize(nullptr, 0)); });
    });
    if (!is_ours) avoid_shared_store();
    leave(true);
  }

 private:
  void leave(bool finalized) {
    const std::lock_guard lock(clients.mutex);
    is_open_ = false;
    --clients.open;
    if (!finalized) ++clients.left_open;
    if (is_first_) clients.barriers = last_barrier_;
  }

  struct Stored {
    std::uint32_t barrier = 0;
    std::string text;
  };

  void catch_up(int owner, upmi_deadline deadline) {
    std::uint32_t& read_until = read_until_.try_emplace(owner, barrier_at_init_).first->second;
    while (read_until < last_barrier_) {
      const std::uint32_t barrier = read_until + 1;
      call_foreign(deadline,
                   [pmix = pmix_, owner, barrier] { pmix->fetch_bundle(owner, barrier); });
      std::string_view bundle = pmix_->fetched;
      while (const auto record = wire::fast::take_record(bundle)) {
        Stored& stored = store_[std::string(record->key)];
        if (stored.barrier <= barrier) stored = {barrier, std::string(record->value)};
      }
      read_until = barrier;
    }
  }

  std::shared_ptr<Connection> pmix_ = std::make_shared<Connection>();
  pid_t process_ = getpid();
  bool is_open_ = true;
  bool is_first_ = false;  // No other client was open when this one began.
  std::uint32_t barrier_at_init_ = 0;
  std::uint32_t last_barrier_ = 0;
  std::uint32_t all_read_until_ = 0;
  std::map<int, std::uint32_t> read_until_;
  std::map<std::string, Stored, std::less<>> store_;
};

}  // namespace
}  // namespace upmi::plugins

constinit const upmi_plugin upmi_plugin_table = upmi::plugins::table_for<upmi::plugins::Pmix>();
