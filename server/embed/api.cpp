// upmi-server: the engine behind a C ABI that checks its arguments and lets no exception out.
#include <sys/wait.h>
#include <upmi/server.h>

#include <algorithm>
#include <climits>
#include <cstddef>
#include <memory>
#include <optional>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/options.hpp"
#include "libupmi/base/system.hpp"
#include "server/engine/engine.hpp"

using namespace upmi;
using std::chrono::milliseconds;

namespace {

template <class Pointer>
Pointer given(Pointer pointer, const char* what) {
  if (pointer == nullptr) throw Failure(UPMI_EINVAL, what, " is NULL");
  return pointer;
}

upmi_server& the(upmi_server* server) { return *given(server, "the server"); }

// A job's name goes into PMI replies unescaped, and needs room for a generation's suffix.
bool is_plain_name(std::string_view name) {
  const auto is_plain = [](char letter) {
    return letter > ' ' && letter < '\x7f' && letter != '=' && letter != ';' && letter != '\\';
  };
  return !name.empty() && name.size() <= 200 && std::all_of(name.begin(), name.end(), is_plain);
}

upmi_server_options checked(const upmi_server_options& original) {
  constexpr std::size_t first_size = offsetof(upmi_server_options, notice) + sizeof original.notice;
  if (!has_plausible_size(original, first_size)) {
    throw Failure(UPMI_EINVAL, "the options' size is not set; start from UPMI_SERVER_OPTIONS_INIT");
  }
  const upmi_server_options defaults = UPMI_SERVER_OPTIONS_INIT;
  const upmi_server_options options = overlay(defaults, original, "upmi-server");

  if (options.ranks < 1 || options.ranks > max_ranks) {
    throw Failure(UPMI_EINVAL, "a job has 1 to ", max_ranks, " ranks, not ", options.ranks);
  }
  if (options.job_name != nullptr && !is_plain_name(options.job_name)) {
    throw Failure(UPMI_EINVAL, "the job name ", quote(options.job_name),
                  R"( must be 1 to 200 ASCII characters, without spaces, "=", ";" or "\")");
  }
  given(options.reply, "the reply callback");
  given(options.kill, "the kill callback");
  given(options.verdict, "the verdict callback");
  return options;
}

// Far beyond any job, and far from overflowing the engine's microseconds.
constexpr milliseconds longest = std::chrono::hours{24 * 365 * 100};

Job job_of(const upmi_server_options& options) {
  Job job{.placement = Placement::on_one_host(options.ranks),
          .name = options.job_name != nullptr ? options.job_name : fresh_job_name()};
  job.spec.programs = {{.count = options.ranks}};
  job.spec.pmi = PmiOffer::pmi;
  job.spec.rules.keep_going = options.keep_going != 0;
  if (options.notice == nullptr) job.spec.rules.notice_after.reset();
  if (options.barrier_timeout_ms > 0) {
    job.spec.rules.barrier_timeout = std::min(milliseconds{options.barrier_timeout_ms}, longest);
  }
  return job;
}

upmi_cause public_cause(const Cause& cause) {
  switch (cause.kind) {
    case CauseKind::none:
      return UPMI_CAUSE_NONE;
    case CauseKind::aborted:
      return UPMI_CAUSE_ABORTED;
    case CauseKind::failed:
    case CauseKind::failed_after_finalize:
    case CauseKind::own_verdict:
      return UPMI_CAUSE_FAILED;
    case CauseKind::unfinalized:
      return UPMI_CAUSE_UNFINALIZED;
    case CauseKind::deserted:
      return UPMI_CAUSE_DESERTED;
    case CauseKind::starved:
      return UPMI_CAUSE_STARVED;
    case CauseKind::protocol:
      return UPMI_CAUSE_PROTOCOL;
    case CauseKind::timeout:
      return UPMI_CAUSE_TIMEOUT;
    default:
      return UPMI_CAUSE_LAUNCHER;
  }
}

}  // namespace

// One host's engine, driven by somebody else's launcher. Every call comes from that launcher, one
// at a time, and may come from inside one of its callbacks. The engine takes a rank's state on
// trust, so each method checks that state first, and throws Failure.
struct upmi_server {
  explicit upmi_server(const upmi_server_options& options)
      : options_(options),
        engine_(job_of(options),
                {.host_name = options.host_name != nullptr ? options.host_name : host_name()}) {}

  void started(int rank, int pid) {
    if (process(rank).started) throw Failure(UPMI_ESTATE, "rank ", rank, " is started already");
    if (ending_) throw Failure(UPMI_ESTATE, "the job is ending; kill rank ", rank, " yourself");
    engine_.started(rank, pid);
  }

  void received(int rank, std::string_view bytes) {
    require_running(rank);
    engine_.receive(rank, bytes);
    act();
  }

  void closed(int rank) {
    // A socket may well outlive its rank.
    if (process(rank).exit) return;
    require_running(rank);
    engine_.hang_up(rank);
    act();
  }

  void exited(int rank, int wait_status) {
    require_running(rank);
    if (WIFEXITED(wait_status)) {
      engine_.exited(rank, {.code = WEXITSTATUS(wait_status)});
    } else if (WIFSIGNALED(wait_status)) {
      engine_.exited(rank, {.signal = WTERMSIG(wait_status)});
    } else {
      throw Failure(UPMI_EINVAL, "the wait status ", wait_status, " is not that of an exit");
    }
    act();
  }

  void advance(milliseconds now) {
    if (now.count() < 0) throw Failure(UPMI_EINVAL, "the time ", now.count(), " is negative");
    if (!epoch_) epoch_ = now;
    now_ = std::max<engine::Time>(now_, std::clamp(now - *epoch_, milliseconds{}, longest));
    engine_.advance(now_);
    if (inspecting_) engine_.ending().inspected();
    inspecting_ = false;
    act();
  }

  int timeout() const {
    if (inspecting_) return 0;
    const auto deadline = engine_.deadline();
    if (!deadline) return -1;
    const auto left = std::chrono::ceil<milliseconds>(*deadline - now_);
    return static_cast<int>(std::clamp<milliseconds::rep>(left.count(), 0, INT_MAX));
  }

  void end(int status, std::string_view reason) {
    if (status < 0 || status > 255) {
      throw Failure(UPMI_EINVAL, "the status ", status, " is not between 0 and 255");
    }
    engine_.report(engine::Fact::launcher_failed,
                   {CauseKind::launcher_failed, status, printable(reason)});
    act();
  }

 private:
  const engine::Process& process(int rank) const {
    if (rank < 0 || rank >= options_.ranks) {
      throw Failure(UPMI_EINVAL, "there is no rank ", rank, " in a job of ", options_.ranks);
    }
    return engine_.process(rank);
  }

  void require_running(int rank) const {
    if (process(rank).running()) return;
    throw Failure(UPMI_ESTATE, "rank ", rank,
                  process(rank).started ? " has exited; report all that it did before that"
                                        : " is not started; call upmi_server_started first");
  }

  void act() {
    // A call from inside a callback leaves its actions to the loop that is running.
    if (acting_) return;
    struct Acting {
      bool& flag;
      ~Acting() { flag = false; }
    } const acting{acting_ = true};

    const Overloaded carry_out{
        [&](const engine::Reply& reply) {
          if (!engine_.process(reply.process).running()) return;
          options_.reply(options_.context, reply.process, reply.bytes.data(), reply.bytes.size());
        },
        [&](const engine::StartNamespace& spawn) {
          engine_.launched(spawn.nspace, "this launcher does not spawn");
        },
        // Until the next advance(), the launcher reports what else its last wait has brought.
        [&](const engine::Inspect&) { inspecting_ = true; },
        [&](const engine::Kill& order) { kill(order); },
        [&](const engine::AwaitBackground& order) { engine_.ending().idle(order.respite); },
        [&](const engine::CleanUp&) { engine_.ending().cleaned_up(); },
        [&](const engine::Notice& notice) {
          if (options_.notice != nullptr) options_.notice(options_.context, notice.text.c_str());
        },
        [&](const engine::Conclude& end) { conclude(end.verdict); },
        [](const auto& /*for a tree, PMIx or signals*/) {},
    };
    while (const auto action = engine_.next()) std::visit(carry_out, *action);
  }

  void kill(const engine::Kill& order) {
    ending_ = true;
    for (int rank = 0; rank < options_.ranks; ++rank) {
      if (engine_.process(rank).running() &&
          !std::binary_search(order.spared.begin(), order.spared.end(), rank)) {
        options_.kill(options_.context, rank);
      }
    }
  }

  void conclude(const Verdict& verdict) const {
    std::string text;
    for (const std::string& line : describe(verdict)) append(text, line, '\n');
    const Cause& cause = verdict.cause;
    const upmi_verdict result{sizeof result, public_cause(cause), cause.status,
                              cause.rank ? cause.rank->rank : -1, text.c_str()};
    options_.verdict(options_.context, &result);
  }

  upmi_server_options options_;
  engine::Engine engine_;
  std::optional<milliseconds> epoch_;
  engine::Time now_{};
  bool acting_ = false;
  bool inspecting_ = false;
  bool ending_ = false;
};

upmi_status upmi_server_create(const upmi_server_options* options, upmi_server** server,
                               upmi_error* error) noexcept {
  return guarded(error, [&] {
    *given(server, "the place for the server") = nullptr;
    *server = std::make_unique<upmi_server>(checked(*given(options, "options"))).release();
  });
}

void upmi_server_destroy(upmi_server* server) noexcept { delete server; }

upmi_status upmi_server_started(upmi_server* server, int rank, int pid,
                                upmi_error* error) noexcept {
  return guarded(error, [&] { the(server).started(rank, pid); });
}

upmi_status upmi_server_received(upmi_server* server, int rank, const void* bytes, size_t size,
                                 upmi_error* error) noexcept {
  return guarded(error, [&] {
    const void* const start = size == 0 ? "" : given(bytes, "the buffer");
    the(server).received(rank, {static_cast<const char*>(start), size});
  });
}

upmi_status upmi_server_closed(upmi_server* server, int rank, upmi_error* error) noexcept {
  return guarded(error, [&] { the(server).closed(rank); });
}

upmi_status upmi_server_exited(upmi_server* server, int rank, int wait_status,
                               upmi_error* error) noexcept {
  return guarded(error, [&] { the(server).exited(rank, wait_status); });
}

upmi_status upmi_server_advance(upmi_server* server, int64_t now_ms, upmi_error* error) noexcept {
  return guarded(error, [&] { the(server).advance(milliseconds{now_ms}); });
}

int upmi_server_timeout(const upmi_server* server) noexcept {
  return server != nullptr ? server->timeout() : -1;
}

upmi_status upmi_server_end(upmi_server* server, int status, const char* reason,
                            upmi_error* error) noexcept {
  return guarded(error, [&] { the(server).end(status, given(reason, "the reason")); });
}
