#include "server/engine/store.hpp"

#include <algorithm>

#include "libupmi/wire/segment.hpp"
#include "server/engine/limits.hpp"

namespace upmi::engine {

namespace segment = wire::segment;

bool Store::stage(const wire::fast::Record& record) {
  wire::fast::append_record(staged_, record);
  // A rank that puts one key over and over must not grow the server.
  constexpr std::size_t slack = std::size_t{1} << 20;
  if (staged_.size() > 4 * staged_when_compacted_ + slack) {
    const std::string_view runs[] = {staged_};
    staged_ = segment::records(segment::build(runs));
    staged_when_compacted_ = staged_.size();
  }
  return staged_.size() <= limits::store;
}

std::string Store::take_staged() {
  staged_when_compacted_ = 0;
  return std::exchange(staged_, {});
}

bool Store::publish(std::string_view records) {
  if (records.empty()) return true;
  const auto size_of = [](const Segment& each) { return segment::records(each.bytes()).size(); };
  std::size_t total = records.size();
  for (const Segment& each : segments_) total += size_of(each);

  std::vector<std::string_view> runs{records};
  std::size_t merged = records.size();
  std::size_t keep = segments_.size();
  while (keep > 0 && (total > limits::store || size_of(segments_[keep - 1]) <= 2 * merged)) {
    runs.push_back(segment::records(segments_[--keep].bytes()));
    merged += runs.back().size();
  }
  std::reverse(runs.begin(), runs.end());
  Segment top{++version_, segment::build(runs)};
  segments_.resize(keep);
  segments_.push_back(std::move(top));
  return size_of(segments_.back()) <= limits::store;
}

std::optional<std::string_view> Store::find(std::string_view key) const {
  for (std::size_t above = segments_.size(); above > 0; --above) {
    if (const auto value = segment::find(segments_[above - 1].bytes(), key)) return value;
  }
  return std::nullopt;
}

Store::Update Store::update_since(std::uint64_t version, Platform& platform) {
  Update update;
  for (Segment& each : segments_) {
    if (each.version <= version) {
      ++update.keep;
      continue;
    }
    if (!each.shared) {
      each.shared = platform.share(each.own);
      std::string().swap(each.own);
    }
    update.segments.push_back(each.shared);
  }
  return update;
}

}  // namespace upmi::engine
