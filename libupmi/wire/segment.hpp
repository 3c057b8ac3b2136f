// A segment: an immutable hash table in one run of bytes, read in place by server and ranks.
//
// It holds a slot count (a power of two), that many slots, and records (fast.hpp). A slot is 0 or
// a record's offset. Numbers have 32 bits, in little-endian order; probing is linear.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace upmi::wire::segment {

// Builds a segment from runs of records, in which a later record replaces an earlier one.
// The result must stay under 4 GiB.
std::string build(std::span<const std::string_view> runs);

// These two take any bytes; a damaged segment merely lacks keys.
std::optional<std::string_view> find(std::string_view segment, std::string_view key);
std::string_view records(std::string_view segment);

}  // namespace upmi::wire::segment
