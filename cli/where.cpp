#include "cli/where.hpp"

#include <algorithm>
#include <cstdlib>

#include "cli/running_jobs.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/job/json.hpp"

namespace upmi::cli {
namespace {

constexpr std::string_view jobs_about = R"(
List your jobs that were launched from this host. See upmi-where(1).)";

constexpr std::string_view where_about = R"(
Show where the ranks of a running job are, with the rarest place first. JOB is
its name, or the pid of its launcher or of a rank, and may be left out if you
have only one job here. The job runs on. See upmi-where(1).)";

// Later versions only add fields.
constexpr int json_version = 1;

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

}  // namespace

int run_jobs(Arguments arguments) {
  bool as_json = false;
  const Command command{"upmi jobs",
                        "[--json]",
                        jobs_about,
                        {{"--json", "", "Print JSON.", [&](const Given&) { as_json = true; }}}};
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
  View view;
  std::optional<RankSet> ranks;
  int group = 0;
  bool as_json = false;
  const Command command{
      "upmi where",
      "[OPTION...] [JOB]",
      where_about,
      {{"-s, --stacks", "", "Show whole stacks.", [&](const Given&) { view.whole_stacks = true; }},
       {"-t, --threads", "", "Show all threads.", [&](const Given&) { view.all_threads = true; }},
       {"-r, --ranks", "SET", "Show these one by one, with host and pid: 0-3,7 or all.",
        [&](const Given& given) {
          view.one_by_one = true;
          ranks = given.ranks();
        }},
       {"--group", "N", "Show only spawned group N. The job's own ranks are group 0.",
        [&](const Given& given) {
          group = given.number(0, max_ranks);
          view.ranks.emplace();
        }},
       {"--json", "", "Print JSON.", [&](const Given&) { as_json = true; }}}};
  const std::vector<std::string_view> operands = command.parse(arguments);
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
  const Whereabouts where = job.ask_where(view);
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
