#include "server/job/report.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libupmi/base/text.hpp"
#include "server/job/json.hpp"

namespace upmi {
namespace {

constexpr std::string_view cause_names[] = {
    "success",      "abort",          "failure",          "unfinalized",
    "deserted",     "starved",        "protocol",         "failure_after_finalize",
    "inner_job",    "not_started",    "host_lost",        "timeout",
    "signal",       "output_closed",  "launcher_failure", "deadlock",
    "wait_timeout", "silence_timeout"};
static_assert(std::size(cause_names) == static_cast<std::size_t>(CauseKind::last) + 1);

using json::number_or_null;
using json::text_or_null;

std::string seconds(const std::optional<Duration>& time) {
  if (!time) return "null";
  constexpr std::int64_t million = 1'000'000;
  return concat(time->count() / million, '.', concat(million + time->count() % million).substr(1));
}

std::string json_of(const RankRecord& record) {
  const Exit exit = record.exit.value_or(Exit{});
  const bool is_measured = exit.usage.peak_memory > 0;
  return concat(R"({"rank": )", record.id.rank, R"(, "group": )", record.id.nspace, R"(, "host": )",
                text_or_null(record.host), R"(, "pid": )",
                number_or_null(record.pid != 0, record.pid), R"(, "status": )",
                number_or_null(record.exit.has_value(), exit.status()), R"(, "signal": )",
                number_or_null(exit.signal != 0, exit.signal), R"(, "killed": )",
                json::boolean(record.killed), R"(, "cpus": )", text_or_null(record.binding.cpus),
                R"(, "gpus": )", text_or_null(record.binding.gpus), R"(, "peak_memory": )",
                is_measured ? concat(exit.usage.peak_memory) : "null", R"(, "cpu_time": )",
                is_measured ? seconds(exit.usage.cpu_time) : "null", R"(, "times": {"spawn": )",
                seconds(record.spawned_at), R"(, "init": )", seconds(record.init_at),
                R"(, "first_barrier": )", seconds(record.first_barrier_at), R"(, "exit": )",
                seconds(record.exited_at), "}}");
}

std::string json_of_cause(const Cause& cause) {
  const RankId blamed = cause.rank.value_or(RankId{});
  return concat(R"({"status": )", cause.status, R"(, "cause": )",
                json::text(cause_names[static_cast<std::size_t>(cause.kind)]), R"(, "rank": )",
                number_or_null(cause.rank.has_value(), blamed.rank), R"(, "group": )",
                number_or_null(cause.rank.has_value(), blamed.nspace), R"(, "host": )",
                text_or_null(cause.host), R"(, "message": )", text_or_null(cause.text),
                R"(, "stderr_tail": )", json::list(cause.stderr_tail, json::text), ", ",
                json_members(cause.death.value_or(Death{})), '}');
}

std::string json_of_attempt(const EarlierAttempt& attempt) {
  return concat(R"({"job": )", json::text(attempt.job_name), R"(, "verdict": )",
                json_of_cause(attempt.cause), R"(, "times": {"start": )", seconds(attempt.began),
                R"(, "end": )", seconds(attempt.ended), "}}");
}

// In order, and with a bare record for each rank whose host was lost.
std::vector<RankRecord> all_records(const Job& job, const Verdict& verdict) {
  // A job that was refused for its size must not get gigabytes of report.
  constexpr int most_unstarted_ranks = 65536;
  if (verdict.cause.kind == CauseKind::not_started && verdict.ranks.empty() &&
      job.placement.size > most_unstarted_ranks) {
    return {};
  }
  std::vector<RankRecord> records(job.placement.size);
  for (int rank = 0; rank < job.placement.size; ++rank) {
    records[rank].id.rank = rank;
    if (!job.host_labels.empty()) records[rank].host = job.host_labels[job.placement.host_of(rank)];
  }
  for (const RankRecord& record : verdict.ranks) {
    if (record.id.nspace == 0 && record.id.rank >= 0 && record.id.rank < job.placement.size) {
      records[record.id.rank] = record;
    } else {
      records.push_back(record);
    }
  }
  return records;
}

// With its value forgotten, --report takes the program's name. Some file systems mark every file
// executable, so an earlier report is told by its first byte.
bool is_program(const std::string& path, const struct stat& status) {
  if (!S_ISREG(status.st_mode) || (status.st_mode & S_IXUSR) == 0) return false;
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  char first = 0;
  return read(file.get(), &first, 1) == 1 && first != '{';
}

}  // namespace

std::string format_report(const Job& job, const Verdict& verdict,
                          std::span<const EarlierAttempt> earlier) {
  return concat("{\n  \"version\": ", report_version, ",\n  \"job\": ", json::text(job.name),
                ",\n  \"size\": ", job.placement.size,
                ",\n  \"verdict\": ", json_of_cause(verdict.cause), ",\n  ",
                json_members(verdict.where),
                ",\n  \"earlier_attempts\": ", json::list(earlier, json_of_attempt, "  "),
                ",\n  \"ranks\": ", json::list(all_records(job, verdict), json_of, "  "), "\n}\n");
}

ReportFile::ReportFile(std::string path, std::optional<Duration> patience)
    : path_(std::move(path)) {
  if (path_.empty()) return;
  const auto began = std::chrono::steady_clock::now();
  while (!(file_ = open_for_output(AT_FDCWD, path_, O_APPEND)) && errno == EAGAIN) {
    if (patience && std::chrono::steady_clock::now() - began > *patience) {
      throw StartError(
          timeout_status,
          concat("timed out after ", format_duration(*patience),
                 " (--timeout), waiting for a reader of the report file ", quote(path_)));
    }
    usleep(10'000);
  }
  if (!file_) {
    throw UsageError(concat(SystemError("open the report file " + quote(path_)).what(),
                            "; give --report a path that can be written"));
  }
  struct stat status {};
  if (fstat(file_.get(), &status) != 0 || S_ISCHR(status.st_mode)) return;
  for (const int fd : {STDERR_FILENO, STDOUT_FILENO}) {
    if (same_file(file_.get(), fd)) standard_stream_ = fd;
  }
  if (standard_stream_) file_.reset();
  if (file_ && is_program(path_, status)) {
    throw UsageError(concat("the report would overwrite the program ", quote(path_),
                            "; give --report a file name of its own"));
  }
  replaceable_ = file_ && S_ISREG(status.st_mode);
  clear();
}

void ReportFile::clear() {
  if (replaceable_) check(ftruncate(file_.get(), 0), "empty the report file " + quote(path_));
}

bool ReportFile::has_report() const { return replaceable_ && lseek(file_.get(), 0, SEEK_END) > 0; }

void ReportFile::write(const Job& job, const Verdict& verdict,
                       std::span<const EarlierAttempt> earlier) {
  if (!file_) return;
  clear();
  if (const int error = write_all(file_.get(), format_report(job, verdict, earlier))) {
    throw SystemError("write the report file " + quote(path_), error);
  }
}

void ReportFile::write_stand_in(const Job& job, const Cause& cause) noexcept {
  try {
    if (replaceable_) write(job, {cause});
  } catch (const std::exception&) {
    return;  // The failure that brought us here is the one to tell.
  }
}

}  // namespace upmi
