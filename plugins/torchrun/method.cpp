// The method for torchrun's workers. Every worker keeps a copy of the whole store, which each
// barrier brings up to date, so a get needs no other process.
#include <unistd.h>

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/sockets.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "plugins/builtin.hpp"
#include "plugins/common/rank_claim.hpp"
#include "plugins/common/table.hpp"
#include "plugins/torchrun/hub.hpp"
#include "plugins/torchrun/rendezvous.hpp"
#include "plugins/torchrun/socket.hpp"
#include "plugins/torchrun/uplink.hpp"
#include "plugins/torchrun/worker.hpp"

namespace upmi::plugins {
namespace torchrun {
namespace {

void claim_worker(const Worker& worker) {
  static const pid_t first_process = getpid();
  if (first_process != getpid()) {
    throw Failure(UPMI_ESTATE, "this rank belongs to the process that forked this one");
  }
  claim_rank(concat("torchrun ", worker.master_address, ' ', worker.master_port, ' ', worker.run_id,
                    ' ', worker.rank));
}

// A worker's threads and sockets.
struct Connections {
  Connections(const Worker& worker, upmi_deadline deadline) {
    if (worker.rank == 0) {
      std::vector<Member> members = gather_workers(worker, deadline);
      auto [hubs_end, own_end] = socket_pair();
      members.push_back({0, host_name(), Socket(std::move(hubs_end), "rank 0")});
      hub.emplace(std::move(members));
      uplink.emplace(Socket(std::move(own_end), "the hub"));
    } else {
      uplink.emplace(connect_to_rank_0(worker, deadline));
    }
    uplink->await_barrier(deadline);
  }

  std::optional<Hub> hub;
  std::optional<Uplink> uplink;
};

class Method {
 public:
  static void probe(const upmi_host& /*host*/) { Worker::from_environment(); }

  Method(const upmi_host& /*host*/, upmi_deadline deadline, upmi_job& job) {
    claim_worker(worker_);
    try {
      connections_ = std::make_unique<Connections>(worker_, deadline);
    } catch (const Failure& failure) {
      if (failure.status != UPMI_ETIMEDOUT || worker_.rank == 0) throw;
      throw Failure(UPMI_ETIMEDOUT, "rank 0 or another worker did not join in time");
    }
    job.rank = worker_.rank;
    job.rank_count = worker_.size;
    job.name = worker_.run_id.c_str();
    job.key_max = UPMI_KEY_MAX;
    job.value_max = UPMI_VALUE_MAX;
    job.flags = UPMI_JOB_HIDES_PUTS;
  }
  Method(const Method&) = delete;
  Method& operator=(const Method&) = delete;

  ~Method() {
    if (process_ == getpid()) return;
    // A forked child has neither the threads nor the sockets.
    [[maybe_unused]] const void* const abandoned = connections_.release();
  }

  void exchange(std::span<const upmi_entry> entries, upmi_deadline deadline) {
    std::string puts;
    for (const upmi_entry& entry : entries) {
      append_text(puts, view(entry.key));
      append_text(puts, view(entry.value));
    }
    connections_->uplink->enter_barrier(puts, deadline);
    puts = connections_->uplink->await_barrier(deadline);
    for (std::string_view rest = puts; !rest.empty();) {
      const auto key = take_text(rest);
      const auto value = take_text(rest);
      if (!key || !value) throw Failure(UPMI_ELAUNCHER, "rank 0 sent damaged values");
      store_.insert_or_assign(std::string(*key), *value);
    }
  }

  std::optional<std::string_view> get(int /*owner*/, std::string_view key,
                                      upmi_deadline /*deadline*/) const {
    const auto found = store_.find(key);
    if (found == store_.end()) return std::nullopt;
    return found->second;
  }

  void abort(int code, std::string_view message) {
    connections_->uplink->abort(
        exit_status(code),
        concat("rank ", worker_.rank, " on ", printable(host_name()), " aborted with code ", code,
               message.empty() ? "" : ": ", message));
  }

  void finalize(upmi_deadline /*deadline*/) { connections_->uplink->leave(); }

 private:
  Worker worker_ = Worker::from_environment();
  pid_t process_ = getpid();
  std::unique_ptr<Connections> connections_;
  std::map<std::string, std::string, std::less<>> store_;
};

}  // namespace
}  // namespace torchrun

constinit const upmi_plugin torchrun_table = table_for<torchrun::Method>();

}  // namespace upmi::plugins
