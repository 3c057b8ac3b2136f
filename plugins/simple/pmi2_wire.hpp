// PMI-2 over PMI_FD or PMI_PORT. The libpmi2 drop-in needs it for node attributes, and a client
// beside an MPI library that speaks PMI-2 to Slurm. The fast path is the same as for PMI-1.
#pragma once

#include "libupmi/wire/pmi2.hpp"
#include "plugins/simple/pmi1_wire.hpp"

namespace upmi::plugins::simple {

// A frame that remembers its command, to recognise the reply.
struct Request : wire::pmi2::Frame {
  explicit Request(const char* name) : Frame(name), command(name) {}

  template <class Value>
  Request& with(std::string_view name, const Value& value) {
    add(name, value);
    return *this;
  }

  const char* command;
};

class Pmi2Wire {
 public:
  // What every PMI-2 server takes, with the terminating NUL.
  static constexpr int key_size = 64;
  static constexpr int value_size = 1024;

  Pmi2Wire(const upmi_host& host, upmi_deadline deadline, upmi_job& job, Role role);

  void exchange(std::span<const upmi_entry> entries, upmi_deadline deadline);
  std::optional<std::string_view> get(int owner, std::string_view key, upmi_deadline deadline);
  void abort(int code, const char* message);
  void finalize(upmi_deadline deadline) { link_.finalize(deadline); }

  Link& link() { return link_; }
  int appnum() const { return appnum_; }
  bool was_spawned() const { return spawned_; }

  // The results hold until the next request.
  const wire::Fields& ask(const Request& request, upmi_deadline deadline);
  std::optional<std::string_view> look_up(const Request& request, upmi_deadline deadline);

 private:
  Link link_;
  std::string job_id_;
  int appnum_ = 0;
  bool spawned_ = false;
};

}  // namespace upmi::plugins::simple
