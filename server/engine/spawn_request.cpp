#include "server/engine/spawn_request.hpp"

#include "libupmi/wire/fast.hpp"
#include "server/engine/limits.hpp"

namespace upmi::engine {
namespace {

// Clients disagree on where numbering starts, but all send the items in order.
bool is_numbered(std::string_view name, std::string_view pmi1_stem, std::string_view pmi2_stem) {
  const std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
  return stem.size() < name.size() && (stem == pmi1_stem || stem == pmi2_stem);
}

}  // namespace

void SpawnRequest::add(const wire::Fields& fields) {
  std::string_view key;
  for (const auto& [name, value] : fields) {
    wire_size += name.size() + value.size();
    if (name == "mcmd" || name == "subcmd") programs.push_back({.argv = {""}});
    if (is_numbered(name, "preput_key_", "ppkey") || is_numbered(name, "info_key_", "infokey")) {
      key = value;
    } else if (is_numbered(name, "preput_val_", "ppval")) {
      wire::fast::append_record(initial_keys, {key, value});
    }
    if (programs.empty()) continue;

    Program& program = programs.back();
    if (name == "execname" || name == "subcmd") {
      program.argv.front() = value;
    } else if (name == "nprocs" || name == "maxprocs") {
      program.count = parse_number<int>(value).value_or(0);
    } else if (is_numbered(name, "arg", "argv")) {
      program.argv.emplace_back(value);
    } else if (is_numbered(name, "info_val_", "infoval") && key == "wdir") {
      program.directory = value;
    }
  }
}

std::string SpawnRequest::flaw() const {
  std::int64_t ranks = 0;
  for (const Program& program : programs) {
    if (program.argv.front().empty()) return "the request names no program";
    if (program.count < 1) return "the request has no number of ranks";
    ranks += program.count;
  }
  if (ranks == 0) return "the request names no program";
  std::string_view rest = initial_keys;
  while (const auto record = wire::fast::take_record(rest)) {
    if (!limits::fit(record->key, record->value)) {
      return concat("the limits are ", limits::key, " bytes for a key and ", limits::value,
                    " for a value");
    }
  }
  if (ranks > limits::spawned_ranks) {
    return concat("one spawn starts at most ", limits::spawned_ranks, " ranks");
  }
  return {};
}

}  // namespace upmi::engine
