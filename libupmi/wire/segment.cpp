#include "libupmi/wire/segment.hpp"

#include <bit>
#include <cstdint>
#include <vector>

#include "libupmi/wire/fast.hpp"

namespace upmi::wire::segment {
namespace {

using fast::load_u32;
constexpr std::size_t word = 4;

// FNV-1a, folded. It is part of the format, so std::hash will not do.
std::uint32_t hash(std::string_view key) {
  std::uint32_t state = 2166136261U;
  for (const char letter : key) state = (state ^ static_cast<unsigned char>(letter)) * 16777619U;
  return state ^ state >> 15;
}

std::size_t slot_count(std::string_view segment) {
  if (segment.size() < word) return 0;
  const std::size_t count = load_u32(segment.data());
  return count < segment.size() / word ? count : 0;
}

std::size_t slots_for(std::size_t records) { return std::bit_ceil(2 * records + 1); }

// The last record of each key.
std::vector<fast::Record> survivors(std::span<const std::string_view> runs) {
  std::vector<fast::Record> all;
  for (std::string_view run : runs) {
    while (const auto record = fast::take_record(run)) all.push_back(*record);
  }
  std::vector<std::uint32_t> places(slots_for(all.size()));
  const std::size_t mask = places.size() - 1;
  std::uint32_t kept = 0;
  for (const fast::Record& record : all) {
    std::size_t slot = hash(record.key) & mask;
    while (places[slot] != 0 && all[places[slot] - 1].key != record.key) slot = (slot + 1) & mask;
    if (places[slot] == 0) places[slot] = ++kept;
    all[places[slot] - 1] = record;
  }
  all.resize(kept);
  return all;
}

}  // namespace

std::string build(std::span<const std::string_view> runs) {
  const std::vector<fast::Record> kept = survivors(runs);
  const std::size_t count = slots_for(kept.size());
  std::size_t size = word * (1 + count);
  for (const fast::Record& record : kept) size += encoded_size(record);

  std::string segment;
  segment.reserve(size);
  segment.resize(word * (1 + count));
  fast::store_u32(segment.data(), count);
  for (const fast::Record& record : kept) {
    std::size_t slot = hash(record.key) & (count - 1);
    while (load_u32(&segment[word * (1 + slot)]) != 0) slot = (slot + 1) & (count - 1);
    fast::store_u32(&segment[word * (1 + slot)], segment.size());
    fast::append_record(segment, record);
  }
  return segment;
}

std::optional<std::string_view> find(std::string_view segment, std::string_view key) {
  const std::size_t count = slot_count(segment);
  const std::size_t home = hash(key);
  for (std::size_t step = 0; step < count; ++step) {
    const std::size_t offset = load_u32(&segment[word * (1 + ((home + step) & (count - 1)))]);
    if (offset == 0 || offset > segment.size()) break;
    std::string_view rest = segment.substr(offset);
    const auto record = fast::take_record(rest);
    if (record && record->key == key) return record->value;
  }
  return std::nullopt;
}

std::string_view records(std::string_view segment) {
  const std::size_t count = slot_count(segment);
  return count == 0 ? std::string_view{} : segment.substr(word * (1 + count));
}

}  // namespace upmi::wire::segment
