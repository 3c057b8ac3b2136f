#include "server/job/rank_set.hpp"

#include <algorithm>
#include <iterator>

#include "libupmi/base/text.hpp"

namespace upmi {
namespace {

using RankRange = std::pair<int, int>;

void extend(std::vector<RankRange>& ranges, const RankRange& next) {
  if (!ranges.empty() && next.first <= std::int64_t{ranges.back().second} + 1) {
    ranges.back().second = std::max(ranges.back().second, next.second);
  } else {
    ranges.push_back(next);
  }
}

}  // namespace

RankSet RankSet::below(int size) {
  RankSet all;
  if (size > 0) all.ranges_.emplace_back(0, size - 1);
  return all;
}

void RankSet::add_range(int first, int last) {
  if (ranges_.empty() || first >= ranges_.back().first) return extend(ranges_, {first, last});
  RankSet single;
  single.ranges_.emplace_back(first, last);
  add(single);
}

void RankSet::add(const RankSet& other) {
  std::vector<RankRange> all;
  std::merge(ranges_.begin(), ranges_.end(), other.ranges_.begin(), other.ranges_.end(),
             std::back_inserter(all));
  ranges_.clear();
  for (const RankRange& range : all) extend(ranges_, range);
}

std::int64_t RankSet::size() const {
  std::int64_t count = 0;
  for (const RankRange& range : ranges_) count += std::int64_t{range.second} - range.first + 1;
  return count;
}

bool RankSet::contains(int rank) const {
  const auto range = std::partition_point(
      ranges_.begin(), ranges_.end(), [&](const RankRange& each) { return each.second < rank; });
  return range != ranges_.end() && range->first <= rank;
}

std::string RankSet::describe() const {
  constexpr std::size_t shown = 32;
  if (ranges_.size() > shown) return concat("ranks ", list(shown), ",... (", size(), " in all)");
  return concat(size() == 1 ? "rank " : "ranks ", list(ranges_.size()));
}

std::string RankSet::list(std::size_t ranges) const {
  std::string text;
  for (std::size_t i = 0; i < ranges; ++i) {
    append(text, i == 0 ? "" : ",", ranges_[i].first);
    if (ranges_[i].second != ranges_[i].first) append(text, '-', ranges_[i].second);
  }
  return text;
}

}  // namespace upmi
