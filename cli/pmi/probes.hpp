// What `upmi pmi` does once it has joined a job. Each throws on failure.
#pragma once

#include <optional>
#include <string_view>
#include <upmi/upmi.hpp>
#include <vector>

#include "server/job/rank_set.hpp"

namespace upmi::cli::pmi {

// Whether the request names only ranks that the job has is checked before a probe runs.
struct Request {
  int count = 1;
  int size = 128;
  std::optional<int> aborting_rank;
  std::optional<RankSet> readers = RankSet::below(1);  // Nothing: all.
  bool names_readers = false;
  std::vector<std::string_view> keys;
};

void barrier(Client& pmi, const Request& request);
void exchange(Client& pmi, const Request& request);
void get(Client& pmi, const Request& request);
void info(Client& pmi, const Request& request);

// This one does not join.
void list_methods(const Options& options);

}  // namespace upmi::cli::pmi
