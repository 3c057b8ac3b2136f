// The method `simple` as the libpmi2 drop-in needs it: on the PMI-2 wire, which alone has node
// attributes. The fast path is the same.
#pragma once

#include "libupmi/wire/pmi2.hpp"
#include "plugins/simple/simple.hpp"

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

  Pmi2Wire(const upmi_host& host, upmi_deadline deadline, upmi_job& job);

  void exchange(std::span<const upmi_entry> entries, upmi_deadline deadline);
  std::optional<std::string_view> get(int owner, std::string_view key, upmi_deadline deadline);
  void abort(int code, const char* message);
  void finalize(upmi_deadline deadline) { link_.finalize(deadline); }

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

// PMI-2 where the server has it. Flux has only PMI-1.
struct EitherWire {
  static void probe(const upmi_host& host) { Link::probe(host); }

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
};
extern const upmi_plugin either_wire_table;

}  // namespace upmi::plugins::simple
