#include "libupmi/wire/mapping.hpp"

#include <algorithm>
#include <climits>
#include <cstdint>

#include "libupmi/base/text.hpp"

namespace upmi::wire {
namespace {

class MappingParser {
 public:
  MappingParser(std::string_view text, std::size_t size) : rest_(text), size_(size) {}

  std::optional<std::vector<int>> parse() {
    if (!accept("(") || !accept("vector")) return std::nullopt;
    while (accept(",")) {
      if (!(accept("[") ? group() : block())) return std::nullopt;
    }
    if (!accept(")") || !trim(rest_).empty() || nodes_.empty()) return std::nullopt;
    repeat(0, size_);
    return std::move(nodes_);
  }

 private:
  bool accept(std::string_view token) {
    rest_ = trim(rest_);
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  bool number(int& out) {
    rest_ = trim(rest_);
    const std::string_view digits = rest_.substr(0, rest_.find_first_not_of("0123456789"));
    rest_.remove_prefix(digits.size());
    const auto parsed = parse_number<int>(digits);
    out = parsed.value_or(0);
    return parsed.has_value();
  }

  bool block() {
    int first = 0;
    int count = 1;
    int each = 1;
    const bool well_formed = accept("(") ? number(first) && accept(",") && number(count) &&
                                               accept(",") && number(each) && accept(")")
                                         : number(first);
    if (!well_formed || count > INT_MAX - first) return false;
    const std::size_t ranks = room_for(std::uint64_t{1} * count * each);
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      nodes_.push_back(first + static_cast<int>(rank) / each);
    }
    return true;
  }

  bool group() {
    const std::size_t start = nodes_.size();
    do {
      if (!block()) return false;
    } while (accept(","));
    int copies = 0;
    if (!accept("]") || !accept("x") || !number(copies) || copies == 0) return false;
    repeat(start, std::uint64_t{nodes_.size() - start} * (copies - 1));
    return true;
  }

  // Continues the pattern that begins at `start` for `ranks` more ranks.
  void repeat(std::size_t start, std::uint64_t ranks) {
    const std::size_t end = start + room_for(ranks);
    for (std::size_t from = start; from < end; ++from) nodes_.push_back(nodes_[from]);
  }

  std::size_t room_for(std::uint64_t ranks) const {
    return std::min<std::uint64_t>(ranks, size_ - nodes_.size());
  }

  std::string_view rest_;
  std::size_t size_;
  std::vector<int> nodes_;
};

}  // namespace

std::optional<std::vector<int>> parse_mapping(std::string_view text, int size) {
  if (size <= 0) return std::nullopt;
  return MappingParser(text, static_cast<std::size_t>(size)).parse();
}

}  // namespace upmi::wire
