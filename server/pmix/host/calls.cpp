#include "server/pmix/host/calls.hpp"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>

#include "libupmi/base/system.hpp"
#include "server/pmix/host/info.hpp"
#include "server/process/cloner.hpp"

namespace upmi::pmix::host {
namespace {

std::mutex channel_mutex;
// Only libpmix's thread touches these two.
std::map<std::uint64_t, std::function<void(ToServer&)>> open_calls;
std::uint64_t last_call = 0;

// libpmix runs a call's callback on its own thread, even if the call finds nothing to do.
void run_on_library_thread(std::function<void()> task) {
  using Task = std::function<void()>;
  const pmix_proc_t nobody{.nspace = "upmi-nobody"};
  PMIx_server_deregister_client(
      &nobody,
      [](pmix_status_t, void* token) noexcept {
        (*std::unique_ptr<Task>(static_cast<Task*>(token)))();
      },
      std::make_unique<Task>(std::move(task)).release());
}

}  // namespace

// "OpenPMIx 4.2.2 (PMIx Standard: ...".
std::string library_version() {
  std::string_view text = PMIx_Get_version();
  text.remove_prefix(std::min(text.find_first_of("0123456789"), text.size()));
  return std::string(take_until(text, ' '));
}

pmix_status_t status_of(engine::Outcome outcome) {
  switch (outcome) {
    case engine::Outcome::done:
      return PMIX_SUCCESS;
    case engine::Outcome::refused:
      return PMIX_ERROR;
    case engine::Outcome::timed_out:
      return PMIX_ERR_TIMEOUT;
    case engine::Outcome::member_died:
      return PMIX_ERR_PROC_TERM_WO_SYNC;
    default:
      return PMIX_ERR_NOT_FOUND;
  }
}

// If the gate has gone, the main thread finds that out.
void tell_gate(const FromServer& message) noexcept {
  const std::lock_guard lock{channel_mutex};
  write_all(process::pmi_descriptor, io::frame(message));
}

std::uint64_t begin_call(std::function<void(ToServer&)> finish) {
  open_calls[++last_call] = std::move(finish);
  return last_call;
}

void finish_call(std::uint64_t call, ToServer outcome) {
  run_on_library_thread([call, outcome = std::move(outcome)]() mutable {
    if (const auto open = open_calls.extract(call)) open.mapped()(outcome);
  });
}

pmix_status_t ask(const RankId& asker, engine::Question question, std::optional<Duration> timeout,
                  std::function<void(pmix_status_t, engine::Answer&)> finish) {
  const std::uint64_t call = begin_call([finish = std::move(finish)](ToServer& outcome) {
    auto& answer = std::get<engine::Answer>(outcome);
    finish(status_of(answer.outcome), answer);
  });
  tell_gate(Asked{call, asker, std::move(question), timeout});
  return PMIX_SUCCESS;
}

pmix_proc_t proc_of(int nspace, pmix_rank_t rank) {
  pmix_proc_t proc{.rank = rank};
  namespace_name(setup.job, nspace).copy(proc.nspace, PMIX_MAX_NSLEN);
  return proc;
}

RankId rank_of(const pmix_proc_t& proc) {
  return {namespace_number(setup.job, proc.nspace).value_or(-1), static_cast<int>(proc.rank)};
}

}  // namespace upmi::pmix::host
