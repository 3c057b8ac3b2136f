// What the drop-ins ask of a PMI-1 server besides keys and barriers. `wire` is null if the session
// runs on another method.
#pragma once

#include <optional>
#include <string>

#include "libupmi/compat/drop_in.hpp"
#include "plugins/simple/pmi1_wire.hpp"

namespace upmi::compat {

class Pmi1Requests {
 public:
  Pmi1Requests(client::Session& session, plugins::simple::Pmi1Wire* wire)
      : session_(session), wire_(wire) {}

  // Sends one request, and returns a field of a successful reply.
  std::string ask(const char* what, const std::string& request, std::string_view reply_command,
                  std::string_view field = "cmd");

  int appnum();
  int universe_size();
  void publish(const char* service, const char* port);
  void unpublish(const char* service);
  std::string look_up(const char* service);

  // PMI-1 has no such thing, but Flux shows a put at once on its own node.
  void put_node_attribute(std::string_view name, std::string_view value);
  std::optional<std::string> node_attribute(std::string_view name, bool wait);

 private:
  plugins::simple::Pmi1Wire& wire_to(const char* what);

  client::Session& session_;
  plugins::simple::Pmi1Wire* wire_;
};

// The wire has no escapes, so these refuse what it cannot carry.
std::string_view one_word(const char* text);
std::string_view one_line(const char* text);

}  // namespace upmi::compat
