// Open MPI's rank files, with lines like "rank 0=node1 slot=1:0-3".
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/job/wishes.hpp"

namespace upmi {

struct RankHost {
  std::string name;  // Or "+n2" for the third of the job's hosts.
  std::size_t line = 0;
};

// Both by rank.
struct RankFile {
  std::vector<RankHost> hosts;
  std::vector<CpuList> cpus;
};

// `unit` is what the slots count. Throws UsageError.
RankFile parse_rank_file(std::string_view text, std::string_view file_name,
                         std::optional<Unit> unit);

// "0-3,8", or with a package in front, "1:0-3" and "0:*;1:2". Nothing if it is not such a list.
std::optional<CpuList> parse_cpu_list(std::string_view text, std::optional<Unit> unit);

}  // namespace upmi
