#include "cli/where.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <set>
#include <variant>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/io/channel.hpp"
#include "server/job/errors.hpp"
#include "server/job/json.hpp"
#include "server/launch/inquiry.hpp"
#include "server/process/proc.hpp"

namespace upmi::cli {
namespace {

constexpr std::string_view jobs_examples = R"(
  upmi jobs          # a table, with the names that upmi where takes
  upmi jobs --json   # the same for a script
)";

constexpr std::string_view jobs_about = R"(
List your jobs that run on this host or were launched from it. To end a job,
run kill PID, with the pid that the list shows.
The manual page is upmi-where(1).
)";

constexpr std::string_view where_examples = R"(
  upmi where              # the line that each rank of your job is at
  upmi where -s -r 2      # the whole stack of rank 2, with its host and pid
  upmi where 41873        # the job whose launcher or rank has this pid
)";

constexpr std::string_view where_about = R"(
Show where the ranks of a running job are, for instance when it seems to hang.
Run it in another terminal, on any of the job's hosts. The job runs on. Ranks at
the same place share a line, and the place with the fewest ranks comes first.

JOB is a name from upmi jobs, or the pid of the launcher or of a rank. Leave it
out if you have only one job here. The manual page is upmi-where(1).
)";

// Later versions only add fields.
constexpr int json_version = 1;

using namespace std::chrono_literals;
using launch::JobAddress;

constexpr auto time_for_listing = 5s;
// Longer than a stack query can last.
constexpr auto time_for_answer = 60s;

// A job that has its launcher or a broker on this host, as another terminal finds it.
struct RunningJob {
  JobAddress address;
  std::optional<launch::JobListing> listing;
  std::string why_no_listing;
  Descriptor socket;
};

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

std::string silence_of(const JobAddress& address) {
  return address.is_relay
             ? "does not answer; its launcher, on another host, may be stopped, cut off or ending"
             : "does not answer; it may be stopped, or ending";
}

void read_listing(RunningJob& job, upmi_deadline deadline) {
  const auto version = receive<std::string>(job.socket, deadline);
  if (version && version != launch::inquiry_version) {
    job.why_no_listing = "was started by another release of upmi; ask with that one";
    return;
  }
  auto answer = version ? receive<launch::Answer>(job.socket, deadline) : std::nullopt;
  if (answer && std::holds_alternative<launch::JobListing>(*answer)) {
    job.listing = std::get<launch::JobListing>(std::move(*answer));
  } else {
    job.why_no_listing = silence_of(job.address);
  }
}

// A job whose ranks are upmi brokers only carries their job, which is the one that the user means.
// The carrier is the nearest job above such a broker.
void drop_carriers(std::vector<RunningJob>& jobs, const std::vector<JobAddress>& addresses) {
  std::set<std::string> carriers;
  for (const RunningJob& job : jobs) {
    if (!job.listing || !job.listing->is_carried) continue;
    for (int pid = parent_of(job.address.launcher); pid > 0; pid = parent_of(pid)) {
      const auto above = std::ranges::find(addresses, pid, &JobAddress::launcher);
      if (above == addresses.end()) continue;
      carriers.insert(above->name);
      break;
    }
  }
  std::erase_if(jobs, [&](const RunningJob& job) { return carriers.contains(job.address.name); });
}

// Returns each job once, however many of the addresses lead to it, and the oldest job first.
std::vector<RunningJob> reach(const std::vector<JobAddress>& addresses) {
  std::vector<RunningJob> jobs;
  for (const JobAddress& address : addresses) {
    const auto is_same_job = [&](const RunningJob& job) {
      return job.address.owner == address.owner && job.address.name == address.name;
    };
    if (std::ranges::any_of(jobs, is_same_job)) continue;
    if (auto job = connect_to(address)) jobs.push_back(std::move(*job));
  }
  const upmi_deadline deadline = deadline_after(time_for_listing);
  for (RunningJob& job : jobs) read_listing(job, deadline);
  std::ranges::sort(jobs, std::greater{}, [](const RunningJob& job) {
    return job.listing ? job.listing->age : Duration{};
  });
  drop_carriers(jobs, addresses);
  return jobs;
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

Whereabouts ask_where(const RunningJob& job, const View& view) {
  const upmi_deadline deadline = deadline_after(time_for_answer);
  io::send_frame(job.socket.get(), io::frame(view), deadline);
  auto answer = receive<launch::Answer>(job.socket, deadline);
  if (answer && std::holds_alternative<Whereabouts>(*answer)) {
    return std::get<Whereabouts>(std::move(*answer));
  }
  const auto* refusal = answer ? std::get_if<launch::Refusal>(&*answer) : nullptr;
  std::string why =
      "has ended, or is ending or restarting, without an answer; its launcher says why";
  if (refusal != nullptr && *refusal == launch::Refusal::busy) {
    why =
        "is busy with other questions; try again, and ask on one host only, which shows all ranks";
  } else if (!answer && !is_ready(job.socket.get(), POLLIN, deadline)) {
    why = silence_of(job.address);
  }
  throw std::runtime_error(concat("job ", printable(job.address.name), ' ', why));
}

std::vector<RunningJob> own_jobs() {
  std::vector<JobAddress> addresses = launch::list_job_addresses();
  std::erase_if(addresses, [](const JobAddress& each) { return each.owner != geteuid(); });
  return reach(addresses);
}

// By its name or its launcher's pid, or else the user's only job.
RunningJob choose_job(std::optional<std::string_view> wanted) {
  std::vector<RunningJob> jobs = wanted ? jobs_called(*wanted) : own_jobs();
  if (jobs.empty() && !wanted) {
    throw std::runtime_error(concat("you have no job running on ", printable(host_name()),
                                    "; if you have one on other hosts, ask there"));
  }
  if (jobs.empty()) {
    throw std::runtime_error(
        concat("no job has the name or pid ", quote(*wanted), " on ", printable(host_name()),
               "; upmi jobs lists your jobs on this host",
               parse_number<unsigned>(*wanted) ? concat("; for a rank, use -r ", *wanted) : ""));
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

std::string clock_time(Duration time) {
  const std::int64_t seconds = std::chrono::duration_cast<std::chrono::seconds>(time).count();
  const auto two_digits = [](std::int64_t number) { return concat(100 + number % 60).substr(1); };
  return concat(seconds / 3600, ':', two_digits(seconds / 60), ':', two_digits(seconds));
}

std::string as_table(const std::vector<RunningJob>& jobs) {
  std::vector<std::vector<std::string>> rows{{"JOB", "PID", "RANKS", "HOSTS", "TIME", "COMMAND"}};
  for (const RunningJob& job : jobs) {
    auto& row =
        rows.emplace_back(std::vector{printable(job.address.name), concat(job.address.launcher)});
    if (!job.listing) {
      row.insert(row.end(), {"-", "-", "-", concat('(', job.why_no_listing, ')')});
      continue;
    }
    std::string command;
    for (const std::string& word : job.listing->command)
      append(command, command.empty() ? "" : " ", word);
    row.insert(row.end(), {concat(job.listing->size), concat(job.listing->hosts),
                           clock_time(job.listing->age), printable(command, 200)});
  }
  std::vector<std::size_t> widths(rows.front().size() - 1);
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < widths.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string table;
  for (auto& row : rows) {
    for (std::size_t i = 0; i < widths.size(); ++i)
      table += row[i].append(widths[i] + 2 - row[i].size(), ' ');
    table += row.back() + '\n';
  }
  return table;
}

std::string json_of(const RunningJob& job) {
  const bool known = job.listing.has_value();
  const launch::JobListing listing = job.listing.value_or(launch::JobListing{});
  const auto seconds = std::chrono::duration_cast<std::chrono::seconds>(listing.age);
  return concat(R"({"job": )", json::text(job.address.name), R"(, "pid": )", job.address.launcher,
                R"(, "size": )", json::number_or_null(known, listing.size), R"(, "hosts": )",
                json::number_or_null(known, listing.hosts), R"(, "seconds": )",
                json::number_or_null(known, static_cast<int>(seconds.count())), R"(, "command": )",
                known ? json::list(listing.command, json::text) : "null", '}');
}

// Contacts no job, because a stopped job would keep the shell waiting.
std::vector<std::string> own_job_names() {
  std::vector<std::string> names;
  for (const JobAddress& each : launch::list_job_addresses()) {
    if (each.owner == geteuid()) names.push_back(each.name);
  }
  return names;
}

Command jobs_command(bool& as_json) {
  return {.name = "upmi jobs",
          .summary = "List your running jobs.",
          .examples = jobs_examples,
          .usage = "[--json]",
          .about = jobs_about,
          .options = {{"--json", "", "Print JSON.", sets(as_json)}}};
}

struct WhereOptions {
  View view;
  std::optional<RankSet> ranks;
  int group = 0;
  bool as_json = false;
};

Command where_command(WhereOptions& chosen) {
  return {
      .name = "upmi where",
      .summary = "Show where the ranks of a running job are.",
      .examples = where_examples,
      .usage = "[OPTION...] [JOB]",
      .about = where_about,
      .options = {{"-s, --stacks", "", "Show whole stacks.", sets(chosen.view.whole_stacks)},
                  {"-t, --threads", "", "Show all threads.", sets(chosen.view.all_threads)},
                  {"-r, --ranks", "SET",
                   "Show these ranks one by one, with host and pid: 0-3,7 or all.",
                   [&](const Given& given) {
                     chosen.view.one_by_one = true;
                     chosen.ranks = given.ranks();
                   },
                   one_of("all")},
                  {"--group", "N",
                   "Show only the Nth group that MPI_Comm_spawn started. The job's own ranks are "
                   "group 0.",
                   [&](const Given& given) {
                     chosen.group = given.number(0, max_ranks);
                     chosen.view.ranks.emplace();
                   }},
                  {"--json", "", "Print JSON.", sets(chosen.as_json)}},
      .complete_operand = own_job_names};
}

}  // namespace

Command describe_jobs() {
  bool unused = false;
  return without_actions(jobs_command(unused));
}

Command describe_where() {
  WhereOptions unused;
  return without_actions(where_command(unused));
}

int run_jobs(Arguments arguments) {
  bool as_json = false;
  const Command command = jobs_command(as_json);
  if (const auto operands = command.parse(arguments); !operands.empty()) {
    throw UsageError(
        concat("upmi jobs takes no ", quote(operands.front()), "; did you mean upmi where?"));
  }
  const std::vector<RunningJob> jobs = own_jobs();
  print(as_json ? concat("{\n  \"version\": ", json_version,
                         ",\n  \"jobs\": ", json::list(jobs, json_of, "  "), "\n}\n")
                : as_table(jobs));
  return EXIT_SUCCESS;
}

int run_where(Arguments arguments) {
  WhereOptions chosen;
  const std::vector<std::string_view> operands = where_command(chosen).parse(arguments);
  auto& [view, ranks, group, as_json] = chosen;
  if (operands.size() > 1) throw UsageError("name only one job; see upmi where --help");

  const RunningJob job =
      choose_job(operands.empty() ? std::nullopt : std::optional(operands.front()));
  const int size = job.listing.value().size;
  if (ranks && group == 0 && ranks->ranges().back().second >= size) {
    throw UsageError(concat("--ranks names rank ", ranks->ranges().back().second,
                            ", but the job has only ", RankSet::below(size).describe()));
  }
  if (ranks || view.ranks)
    view.ranks.emplace().add(group, ranks.value_or(RankSet::below(max_ranks)));
  const Whereabouts where = ask_where(job, view);
  if (where.places.empty()) {
    throw UsageError(concat("the job has no such ranks in spawned group ", group,
                            "; without options, upmi where lists all"));
  }

  if (as_json) {
    print(concat("{\n  \"version\": ", json_version, ",\n  \"job\": ", json::text(job.address.name),
                 ",\n  \"size\": ", size, ",\n  ", json_members(where), "\n}\n"));
    return EXIT_SUCCESS;
  }
  std::string text;
  for (const std::string& line : describe(where, view.whole_stacks)) append(text, line, '\n');
  print(text);
  return EXIT_SUCCESS;
}

}  // namespace upmi::cli
