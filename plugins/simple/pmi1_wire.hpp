// PMI-1 over PMI_FD or PMI_PORT: upmi's own server, Hydra, Flux and Slurm's pmi2 plugin.
#pragma once

#include <string>

#include "plugins/simple/link.hpp"

namespace upmi::plugins::simple {

class Pmi1Wire {
 public:
  static void probe(const upmi_host& host) { Link::probe(host); }

  Pmi1Wire(const upmi_host& host, upmi_deadline deadline, upmi_job& job, Role role = Role::drop_in);

  void exchange(std::span<const upmi_entry> entries, upmi_deadline deadline);
  std::optional<std::string_view> get(int owner, std::string_view key, upmi_deadline deadline);
  void abort(int code, const char* message) { link_.abort_with_code(code, message); }
  void finalize(upmi_deadline deadline) { link_.finalize(deadline); }

  Link& link() { return link_; }
  void put(std::string_view key, std::string_view value, upmi_deadline deadline);

 private:
  void ask_limits(upmi_deadline deadline, upmi_job& job);

  Link link_;
  std::string kvsname_;
};

// For the libpmi drop-in.
extern const upmi_plugin pmi1_wire_table;

}  // namespace upmi::plugins::simple
