// Patterns for labels and file names. These are Hydra's codes:
//   %r the rank, %g its namespace, %h its host, %p that host's number, %t seconds so far, %% itself
// These are for the spellings of other launchers:
//   %R the rank with leading zeros, %j the namespace plus one, %s "stdout" or "stderr",
//   %T the date and time in digits, %c the same as ctime(3) writes it
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "server/job/verdict.hpp"

namespace upmi::output {

struct PatternFacts {
  int job_size = 0;
  std::string host;
  int host_number = 0;
  Duration began{};
  std::string_view stream = "stdout";
};

// Unless the pattern has the namespace, a spawned rank is written like "s1.0".
std::string expand(std::string_view pattern, const RankId& rank, const PatternFacts& facts);

// The letters of its codes.
std::string codes_in(std::string_view pattern);
inline bool has_code(std::string_view pattern, std::string_view letters) {
  return codes_in(pattern).find_first_of(letters) != std::string::npos;
}

// The path, if the pattern names one file for the whole job. The root writes such a file.
std::optional<std::string> file_of_whole_job(std::string_view pattern);

// The pattern that stands for this very text.
std::string as_pattern(std::string_view text);

}  // namespace upmi::output
