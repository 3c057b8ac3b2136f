// The fast path, version 1: an extension of PMI-1 between libupmi and upmi's own server.
//
// The server offers it with more fields in its init reply, which also spare the client
// get_my_kvsname, get_appnum and get_universe_size:
//
//   cmd=response_to_init ... upmi=1 upmi_kvsname=K upmi_appnum=A upmi_universe=U upmi_fast=1
//
// `upmi` alone says that the server prints an abort's message and returns its code. A client that
// takes the offer sends its puts with its barrier request, as N bytes of records after the line:
//
//   cmd=upmi_barrier bytes=N
//   cmd=upmi_barrier_out rc=0 keep=K segments=S
//
// The client holds the store as a stack of segments (segment.hpp), in which the topmost entry for
// a key wins. It keeps the lowest K and pushes S more, which come with the reply as descriptors of
// sealed memory, lowest first. From the first barrier on, the stack holds every key, the job's own
// included; before it, a plain get asks for those. All other requests stay plain PMI-1, and the
// keys and values are those that a plain client puts and gets.
//
// To a server that said `upmi`, a client also says what its finalize means. With 1, only a
// runtime's bootstrap is over, and the other ranks still rely on this one:
//
//   cmd=finalize upmi_runtime=1
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace upmi::wire::fast {

constexpr int version = 1;
constexpr std::string_view barrier_request = "upmi_barrier";
constexpr std::string_view barrier_reply = "upmi_barrier_out";
constexpr std::string_view runtime_field = "upmi_runtime";

// What one rank may put between two barriers.
constexpr std::size_t max_batch_size = std::size_t{1} << 30;
constexpr std::size_t max_segments = 64;

// On the wire: the two sizes, as 32 bits each in little-endian order, then the key and the value.
struct Record {
  std::string_view key;
  std::string_view value;
};
constexpr std::size_t record_header_size = 8;

inline std::size_t encoded_size(const Record& record) {
  return record_header_size + record.key.size() + record.value.size();
}

void append_record(std::string& records, const Record& record);

// Removes the first record; nothing is removed if `records` is empty or cut short.
std::optional<Record> take_record(std::string_view& records);

inline std::uint32_t load_u32(const char* at) {
  const auto byte = [&](int i) { return std::uint32_t{static_cast<unsigned char>(at[i])}; };
  return byte(0) | byte(1) << 8 | byte(2) << 16 | byte(3) << 24;
}

inline void store_u32(char* at, std::size_t number) {
  for (int i = 0; i < 4; ++i) at[i] = static_cast<char>(number >> (8 * i));
}

}  // namespace upmi::wire::fast
