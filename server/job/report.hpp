// --report: a job's verdict and its ranks, as JSON.
#pragma once

#include <string>

#include "libupmi/base/system.hpp"
#include "server/job/spec.hpp"
#include "server/job/verdict.hpp"

namespace upmi {

// Later versions only add fields.
constexpr int report_version = 1;

std::string format_report(const Job& job, const Verdict& verdict);

// Opens the file before anything starts, so that a bad path costs no job. What the file held is
// kept until there is a report to replace it.
class ReportFile {
 public:
  explicit ReportFile(std::string path);  // Empty: no report. Throws UsageError.

  // Throws SystemError.
  void write(const Job& job, const Verdict& verdict);

 private:
  std::string path_;
  Descriptor file_;
};

}  // namespace upmi
