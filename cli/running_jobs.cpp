#include "cli/running_jobs.hpp"

#include <unistd.h>

#include <algorithm>

#include "server/io/channel.hpp"
#include "server/job/errors.hpp"
#include "server/process/proc.hpp"

namespace upmi::cli {
namespace {

using namespace std::chrono_literals;
using launch::JobAddress;

constexpr auto time_for_listing = 3s;
// Longer than a look can last.
constexpr auto time_for_answer = 60s;

template <class Message>
std::optional<Message> receive(const Descriptor& socket, upmi_deadline deadline) {
  const auto bytes = io::receive_frame(socket.get(), deadline);
  return bytes ? decode<Message>(*bytes) : std::nullopt;
}

// Nothing if the job has gone, or if another user poses as its owner.
std::optional<RunningJob> connect_to(JobAddress address) {
  Descriptor socket(
      check(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "create a socket"));
  const auto [name, size] = address.socket_address();
  if (connect(socket.get(), reinterpret_cast<const sockaddr*>(&name), size) != 0)
    return std::nullopt;
  const std::optional<ucred> peer = launch::peer_of(socket.get());
  if (!peer || peer->uid != address.owner) return std::nullopt;
  return RunningJob{.address = std::move(address), .socket = std::move(socket)};
}

void read_listing(RunningJob& job, upmi_deadline deadline) {
  const auto version = receive<std::string>(job.socket, deadline);
  if (version && version != launch::inquiry_version) {
    job.why_no_listing = "was started by another release of upmi; ask with that one";
    return;
  }
  if (version) job.listing = receive<launch::JobListing>(job.socket, deadline);
  if (!job.listing) job.why_no_listing = "does not answer; it may be stopped, or ending";
}

std::vector<RunningJob> reach(const std::vector<JobAddress>& addresses) {
  std::vector<RunningJob> jobs;
  for (const JobAddress& address : addresses) {
    if (auto job = connect_to(address)) jobs.push_back(std::move(*job));
  }
  const upmi_deadline deadline = deadline_after(time_for_listing);
  for (RunningJob& job : jobs) read_listing(job, deadline);
  std::ranges::sort(jobs, std::greater{}, [](const RunningJob& job) {
    return job.listing ? job.listing->age : Duration{};
  });
  return jobs;
}

bool runs_inside(const JobAddress& inner, int launcher) {
  return inner.launcher != launcher && process::descends_from(inner.launcher, launcher);
}

// The brokers' own job is the one that the user means.
void drop_carriers(std::vector<RunningJob>& jobs) {
  std::vector<int> carriers;
  for (const RunningJob& job : jobs) {
    const auto is_inside = [&](const RunningJob& other) {
      return runs_inside(other.address, job.address.launcher);
    };
    if (job.listing && job.listing->carries_brokers && std::ranges::any_of(jobs, is_inside)) {
      carriers.push_back(job.address.launcher);
    }
  }
  std::erase_if(jobs, [&](const RunningJob& job) {
    return std::ranges::count(carriers, job.address.launcher) > 0;
  });
}

std::vector<RunningJob> jobs_called(std::string_view wanted) {
  const std::vector<JobAddress> all = launch::list_job_addresses();
  const std::optional<int> pid = parse_number<int>(wanted);
  std::vector<int> launchers;
  for (const JobAddress& each : all) {
    if (each.name == wanted) launchers.push_back(each.launcher);
  }
  // The pid may also be that of a script or of `time`, which has started the launcher, or a rank's.
  if (pid > 1) launchers.push_back(*pid);

  std::vector<JobAddress> chosen;
  bool is_anothers = false;
  for (const JobAddress& each : all) {
    const auto is_below = [&](int launcher) {
      return process::descends_from(each.launcher, launcher);
    };
    const bool has_rank = pid && process::descends_from(*pid, each.launcher);
    if (each.name != wanted && !has_rank && std::ranges::none_of(launchers, is_below)) continue;
    const bool may_ask = each.owner == geteuid() || geteuid() == 0;
    is_anothers |= !may_ask;
    if (may_ask) chosen.push_back(each);
  }
  if (chosen.empty() && is_anothers) {
    throw std::runtime_error(
        concat("job ", printable(wanted), " is another user's; only its owner and root may ask"));
  }
  std::vector<RunningJob> jobs = reach(chosen);
  drop_carriers(jobs);
  const auto is_named = [&](const RunningJob& job) {
    return job.address.name == wanted || job.address.launcher == pid;
  };
  if (std::ranges::any_of(jobs, is_named)) std::erase_if(jobs, std::not_fn(is_named));
  // Of nested jobs, a rank belongs to the youngest.
  if (pid && jobs.size() > 1 && process::descends_from(*pid, jobs.back().address.launcher)) {
    jobs.erase(jobs.begin(), jobs.end() - 1);
  }
  return jobs;
}

}  // namespace

Whereabouts RunningJob::ask_where(const View& view) const {
  const upmi_deadline deadline = deadline_after(time_for_answer);
  io::send_frame(socket.get(), io::frame(view), deadline);
  auto answer = receive<launch::WhereAnswer>(socket, deadline).value_or(std::nullopt);
  if (answer) return std::move(*answer);
  throw std::runtime_error(
      concat("job ", printable(address.name),
             " has ended, or is ending, without an answer; its launcher says why"));
}

std::vector<RunningJob> own_jobs() {
  std::vector<JobAddress> addresses = launch::list_job_addresses();
  std::erase_if(addresses, [](const JobAddress& each) { return each.owner != geteuid(); });
  std::vector<RunningJob> jobs = reach(addresses);
  drop_carriers(jobs);
  return jobs;
}

RunningJob choose_job(std::optional<std::string_view> wanted) {
  std::vector<RunningJob> jobs = wanted ? jobs_called(*wanted) : own_jobs();
  if (jobs.empty()) {
    throw std::runtime_error(
        concat(wanted ? "no job has the name or pid " + quote(*wanted) : "you have no job running",
               " on ", printable(host_name()), "; ask on the host of its launcher",
               wanted ? ", where upmi jobs lists yours" : ""));
  }
  if (jobs.size() > 1) {
    throw UsageError(concat(jobs.size(), " jobs are running here, so give the name or pid of one; ",
                            "upmi jobs lists them"));
  }
  if (!jobs.front().listing) {
    throw std::runtime_error(
        concat("job ", printable(jobs.front().address.name), ' ', jobs.front().why_no_listing));
  }
  return std::move(jobs.front());
}

}  // namespace upmi::cli
