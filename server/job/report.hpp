// --report: a job's verdict and its ranks, as JSON.
#pragma once

#include <span>
#include <string>

#include "libupmi/base/system.hpp"
#include "server/job/spec.hpp"
#include "server/job/verdict.hpp"

namespace upmi {

// Later versions only add fields.
constexpr int report_version = 1;

// An attempt after which the job was restarted. Its times count from the start of the first.
struct EarlierAttempt {
  std::string job_name;
  Duration began{};
  Duration ended{};
  Cause cause;
};

std::string format_report(const Job& job, const Verdict& verdict,
                          std::span<const EarlierAttempt> earlier = {});

// Opens and empties the file before anything starts: a bad path then costs no job, and an old
// report is never taken for this one.
class ReportFile {
 public:
  // Empty: no report. A FIFO is given `patience` to find its reader. Throws UsageError and
  // StartError.
  explicit ReportFile(std::string path, std::optional<Duration> patience = {});

  // If the path leads to standard output or error, that descriptor. The file then holds the job's
  // output too, and is for whoever writes that to write.
  std::optional<int> standard_stream() const { return standard_stream_; }

  // Throws SystemError.
  void write(const Job& job, const Verdict& verdict, std::span<const EarlierAttempt> earlier = {});

  // For a launcher that has no verdict, or may be killed before it has one. Only a regular file
  // takes this, since a verdict may have to replace it. Errors are ignored.
  void write_stand_in(const Job& job, const Cause& cause) noexcept;
  bool has_report() const;
  void clear();

 private:
  std::string path_;
  Descriptor file_;
  std::optional<int> standard_stream_;
  bool replaceable_ = false;
};

}  // namespace upmi
