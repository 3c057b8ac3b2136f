#include "plugins/simple/either_wire.hpp"

#include <deque>

#include "libupmi/base/launch.hpp"
#include "libupmi/wire/value.hpp"
#include "plugins/builtin.hpp"
#include "plugins/common/mpi_library.hpp"
#include "plugins/common/table.hpp"

namespace upmi::plugins {
namespace simple {
namespace {

// Slurm serves one version to all tasks of a node, so a client takes the one that MPI needs.
int version_for_client() {
  return !has_connector() && pmi_server_is_slurms() && MpiLibrary::find().speaks_pmi2 ? 2 : 1;
}

// A client of libupmi's own interface.
class Runtime : public EitherWire {
 public:
  Runtime(const upmi_host& host, upmi_deadline deadline, upmi_job& job)
      : EitherWire(host, deadline, job, Role::runtime, version_for_client()),
        predecessors_((pmi2 ? pmi2->link() : pmi1->link()).predecessors()) {}

  void exchange(std::span<const upmi_entry> entries, upmi_deadline deadline) {
    if (predecessors_ == 0) return EitherWire::exchange(entries, deadline);
    std::deque<std::string> keys;
    std::vector<upmi_entry> renamed(entries.begin(), entries.end());
    for (upmi_entry& entry : renamed) {
      entry.key = as_text(keys.emplace_back(own_key(view(entry.key))));
    }
    EitherWire::exchange(renamed, deadline);
  }

  std::optional<std::string_view> get(int owner, std::string_view key, upmi_deadline deadline) {
    if (predecessors_ == 0) return EitherWire::get(owner, key, deadline);
    return EitherWire::get(owner, own_key(key), deadline);
  }

 private:
  // A later client of the same session has keys of its own, of the same length. Plain raw keys are
  // everybody's.
  std::string own_key(std::string_view key) const {
    using wire::value::magic;
    if (!key.starts_with(magic)) return std::string(key);
    std::string own = concat("u....", key.substr(magic.size()));
    std::to_chars(&own[1], &own[magic.size()], predecessors_, 36);
    return own;
  }

  const int predecessors_;
};

}  // namespace

// Flux would refuse PMI-2, and warn the user of Slurm's library.
EitherWire::EitherWire(const upmi_host& host, upmi_deadline deadline, upmi_job& job)
    : EitherWire(host, deadline, job, Role::drop_in,
                 environment_variable("FLUX_PMI_LIBRARY_PATH") ? 1 : 2) {}

EitherWire::EitherWire(const upmi_host& host, upmi_deadline deadline, upmi_job& job, Role role,
                       int version) {
  const auto open = [&](bool with_pmi2) {
    if (with_pmi2) {
      pmi2 = std::make_unique<Pmi2Wire>(host, deadline, job, role);
    } else {
      pmi1 = std::make_unique<Pmi1Wire>(host, deadline, job, role);
    }
  };
  try {
    open(version == 2);
  } catch (const VersionRefused& refusal) {
    trace(host, refusal.what());
    open(version != 2);
  }
}

constinit const upmi_plugin either_wire_table = table_for<EitherWire>();

}  // namespace simple

constinit const upmi_plugin simple_table = table_for<simple::Runtime>();

}  // namespace upmi::plugins
