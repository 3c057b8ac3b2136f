#include "server/engine/spawn_request.hpp"

#include "libupmi/wire/fast.hpp"

namespace upmi::engine {
namespace {

// MPICH tells a spawned rank under this key where its parent is blocked, waiting for it.
constexpr std::string_view parent_port_key = "PARENT_ROOT_PORT_NAME";

// Clients disagree on where numbering starts, but all send the items in order.
bool is_numbered(std::string_view name, std::string_view pmi1_stem, std::string_view pmi2_stem) {
  const std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
  return stem.size() < name.size() && (stem == pmi1_stem || stem == pmi2_stem);
}

}  // namespace

void SpawnRequest::add(const wire::Fields& fields) {
  std::vector<Program>& programs = wanted.programs;
  std::string_view key;
  for (const auto& [name, value] : fields) {
    wire_size += name.size() + value.size();
    if (name == "mcmd" || name == "subcmd") programs.push_back({.argv = {""}});
    if (is_numbered(name, "preput_key_", "ppkey") || is_numbered(name, "info_key_", "infokey")) {
      key = value;
    } else if (is_numbered(name, "preput_val_", "ppval")) {
      wire::fast::append_record(wanted.initial_keys, {key, value});
      wanted.awaited |= key == parent_port_key;
    }
    if (programs.empty()) continue;

    Program& program = programs.back();
    if (name == "execname" || name == "subcmd") {
      program.argv.front() = value;
    } else if (name == "nprocs" || name == "maxprocs") {
      program.count = parse_number<int>(value).value_or(0);
    } else if (is_numbered(name, "arg", "argv")) {
      program.argv.emplace_back(value);
    } else if (is_numbered(name, "info_val_", "infoval")) {
      if (key == "wdir") {
        program.directory = value;
      } else if (key == "path") {
        program.search_path = value;
      } else if (key == "host" || key == "hosts") {
        program.hosts = value;
      } else {
        wanted.unheeded.emplace_back(key);
      }
    }
  }
}

}  // namespace upmi::engine
