// The method `simple` on whichever wire version the launcher serves.
#pragma once

#include <memory>

#include "plugins/simple/pmi2_wire.hpp"

namespace upmi::plugins::simple {

struct EitherWire {
  static void probe(const upmi_host& host) { Link::probe(host); }

  // For the libpmi2 drop-in: PMI-2 where the server has it. Flux has only PMI-1.
  EitherWire(const upmi_host& host, upmi_deadline deadline, upmi_job& job);

  void exchange(std::span<const upmi_entry> entries, upmi_deadline deadline) {
    pmi2 ? pmi2->exchange(entries, deadline) : pmi1->exchange(entries, deadline);
  }
  std::optional<std::string_view> get(int owner, std::string_view key, upmi_deadline deadline) {
    return pmi2 ? pmi2->get(owner, key, deadline) : pmi1->get(owner, key, deadline);
  }
  void abort(int code, const char* message) {
    pmi2 ? pmi2->abort(code, message) : pmi1->abort(code, message);
  }
  void finalize(upmi_deadline deadline) {
    pmi2 ? pmi2->finalize(deadline) : pmi1->finalize(deadline);
  }

  std::unique_ptr<Pmi2Wire> pmi2;
  std::unique_ptr<Pmi1Wire> pmi1;

 protected:
  // Tries `version` first.
  EitherWire(const upmi_host& host, upmi_deadline deadline, upmi_job& job, Role role, int version);
};
extern const upmi_plugin either_wire_table;

}  // namespace upmi::plugins::simple
