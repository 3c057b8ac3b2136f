// PMI-1 over PMI_FD or PMI_PORT: upmi's own server, Hydra, Flux and Slurm's pmi2 plugin.
#pragma once

#include <string>

#include "plugins/simple/link.hpp"

namespace upmi::plugins::simple {

class Simple {
 public:
  static void probe(const upmi_host& host) { Link::probe(host); }

  Simple(const upmi_host& host, upmi_deadline deadline, upmi_job& job, Role role = Role::runtime);

  void exchange(std::span<const upmi_entry> entries, upmi_deadline deadline);
  std::optional<std::string_view> get(int owner, std::string_view key, upmi_deadline deadline);
  void abort(int code, const char* message) { link_.abort_with_code(code, message); }
  void finalize(upmi_deadline deadline) { link_.finalize(deadline); }

  // For the requests that only the drop-ins make.
  Link& link() { return link_; }
  void put(std::string_view key, std::string_view value, upmi_deadline deadline);

 private:
  void ask_limits(upmi_deadline deadline, upmi_job& job);
  void publish(std::span<const upmi_entry> entries, upmi_deadline deadline);
  std::optional<std::string_view> fetch(std::string_view key, upmi_deadline deadline);
  std::string own_key(std::string_view key) const;

  Link link_;
  std::string kvsname_;
};

// The same, for the drop-ins.
struct Pmi1Wire : Simple {
  Pmi1Wire(const upmi_host& host, upmi_deadline deadline, upmi_job& job)
      : Simple(host, deadline, job, Role::drop_in) {}
};
extern const upmi_plugin pmi1_wire_table;

}  // namespace upmi::plugins::simple
