// The method `simple`: PMI-1 or PMI-2 over PMI_FD or PMI_PORT, as upmi's own server, Hydra, Flux
// and Slurm's pmi2 plugin serve it. From the top down:
//
//   Method       turns the plugin table's calls into PMI requests
//   SharedStore  does barriers and gets on the fast path of upmi's server
//   Link         joins and leaves the PMI session
//   Requester    sends one request, and reads its reply
//   Channel      moves bytes
//   Connection   the socket, and the state that the clients of a process share
//
// Other launchers give a rank only one connection. relay.hpp explains how MPI shares it.
#pragma once

#include <upmi/plugin.h>

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "plugins/simple/link.hpp"
#include "plugins/simple/shared_store.hpp"

namespace upmi::plugins::simple {

// One client's state behind the plugin table. Calls come from any thread but never overlap, except
// that `abort` may come at any time. A returned view holds until the next call.
class Method {
 public:
  // What every PMI-2 server takes, with the terminating NUL. PMI-1 servers take no more.
  static constexpr int key_size = 64;
  static constexpr int value_size = 1024;

  static void probe(const upmi_host& host);
  Method(const upmi_host& host, upmi_deadline deadline, upmi_job& job, Role role);

  void exchange(std::span<const upmi_entry> entries, upmi_deadline deadline);
  std::optional<std::string_view> get(int owner, std::string_view key, upmi_deadline deadline);
  void abort(int code, const char* message);
  void finalize(upmi_deadline deadline);

  // The rest is for the drop-ins, which offer more of PMI than the plugin table has.
  Link& link() { return link_; }
  void put(std::string_view key, std::string_view value, upmi_deadline deadline);

  // These three need PMI-2. `look_up` sends a request whose reply may hold a value.
  std::optional<std::string_view> look_up(const wire::pmi2::Frame& request, upmi_deadline deadline);
  int appnum() const { return appnum_; }
  bool was_spawned() const { return was_spawned_; }

 private:
  void ask_name_and_limits(upmi_job& job, upmi_deadline deadline);
  void publish(std::span<const upmi_entry> entries, upmi_deadline deadline);
  std::optional<std::string_view> fetch(int owner, std::string_view key, upmi_deadline deadline);
  std::string abort_request(int code, std::string_view message) const;

  Link link_;
  // Tells this client's keys from those of earlier clients in the same session. The first has 0.
  const int key_space_;
  std::string job_name_;
  int appnum_ = 0;
  bool was_spawned_ = false;
  SharedStore shared_store_;
};

}  // namespace upmi::plugins::simple
