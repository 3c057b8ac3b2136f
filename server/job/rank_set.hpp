// A set of ranks, kept and printed as ranges.
#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace upmi {

class RankSet {
 public:
  static RankSet below(int size);

  void add(int rank) { add_range(rank, rank); }
  void add(const RankSet& other);
  void add_range(int first, int last);
  // Drops all but the first `most`.
  void keep_ranges(std::size_t most) { ranges_.resize(std::min(most, ranges_.size())); }

  bool empty() const { return ranges_.empty(); }
  std::int64_t size() const;
  bool contains(int rank) const;
  // Sorted, inclusive, and not touching.
  const std::vector<std::pair<int, int>>& ranges() const { return ranges_; }

  // "0-1,3".
  std::string list() const { return list(ranges_.size()); }
  // "rank 2" or "ranks 0-1,3". A very scattered set is cut short, with its size.
  std::string describe() const;

  auto operator<=>(const RankSet&) const = default;  // NOLINT(modernize-use-nullptr)
  auto fields() { return std::tie(ranges_); }

 private:
  std::string list(std::size_t ranges) const;

  std::vector<std::pair<int, int>> ranges_;
};

}  // namespace upmi
