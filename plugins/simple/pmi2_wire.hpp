// The method `simple` as the libpmi2 drop-in needs it: on the PMI-2 wire, which alone has node
// attributes. The fast path is the same.
#pragma once

#include "libupmi/wire/pmi2.hpp"
#include "plugins/simple/link.hpp"

namespace upmi::plugins::simple {

extern const upmi_plugin pmi2_wire_table;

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

  static void probe(const upmi_host& host) { Link::probe(host); }

  Pmi2Wire(const upmi_host& host, upmi_deadline deadline, upmi_job& job);

  void exchange(std::span<const upmi_entry> entries, upmi_deadline deadline);
  std::optional<std::string_view> get(int owner, std::string_view key, upmi_deadline deadline);
  void abort(int code, const char* message);
  void finalize(upmi_deadline deadline);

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
