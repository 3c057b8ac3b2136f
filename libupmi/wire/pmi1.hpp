// The PMI-1 wire: lines of "cmd=NAME key=value ...", as real peers write them.
#pragma once

#include <string>
#include <string_view>

#include "libupmi/wire/fields.hpp"

namespace upmi::wire::pmi1 {

// Slurm compares this byte for byte.
constexpr std::string_view init_request = "cmd=init pmi_version=1 pmi_subversion=1\n";

// A spawn request is a block of lines, one field on each.
constexpr std::string_view block_start = "mcmd=";
constexpr std::string_view block_end = "\nendcmd\n";

// Parses a request or a reply, given without its line feed; false if it is not PMI-1.
//
// Nobody escapes spaces. So `value`, `message` and `error_msg` run to the end of the line, and a
// word without "=" continues the field before it ("service=a b port=p").
bool parse_line(std::string_view line, Fields& fields);

// Parses the lines of a block, given without `block_end`.
bool parse_block(std::string_view block, Fields& fields);

// Hydra 4.1 and 4.2 append this field to a get reply, where it reads as part of the value.
std::string_view without_found_suffix(std::string_view value);

inline void append_fields(std::string& /*out*/) {}

template <class Value, class... Rest>
void append_fields(std::string& out, std::string_view name, const Value& value,
                   const Rest&... rest) {
  append(out, ' ', name, '=', value);
  append_fields(out, rest...);
}

// line("put", "key", key, "value", value). No value may hold a line feed.
template <class... NamesAndValues>
std::string line(std::string_view command, const NamesAndValues&... fields) {
  std::string out;
  out.reserve(256);
  append(out, "cmd=", command);
  append_fields(out, fields...);
  out += '\n';
  return out;
}

}  // namespace upmi::wire::pmi1
