// The jobs that were launched from this host, as another terminal finds them.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "server/launch/inquiry.hpp"

namespace upmi::cli {

struct RunningJob {
  launch::JobAddress address;
  std::optional<launch::JobListing> listing;
  std::string why_no_listing;
  Descriptor socket;

  // Throws std::runtime_error.
  Whereabouts ask_where(const View& view) const;
};

// The oldest comes first.
std::vector<RunningJob> own_jobs();

// By its name or its launcher's pid, or else the only one. Throws std::runtime_error.
RunningJob choose_job(std::optional<std::string_view> wanted);

}  // namespace upmi::cli
