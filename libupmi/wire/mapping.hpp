// PMI_process_mapping, which says on which node each rank runs.
//
//   (vector,(0,2,4),(2,1,3))    blocks of (first node, node count, ranks on each)
//   (vector,[(0,1,2),1]x2,0)    Hydra 5 adds bare nodes and repeated groups
//
// The whole list repeats until every rank is placed, and may describe more ranks than exist.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace upmi::wire {

// The node of each of `size` ranks; nothing if the text is malformed or places no rank.
// Time and memory are bounded by `size` and the text's length, whatever numbers it holds.
std::optional<std::vector<int>> parse_mapping(std::string_view text, int size);

}  // namespace upmi::wire
