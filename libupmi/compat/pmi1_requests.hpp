// What the drop-ins ask of a PMI-1 server besides keys and barriers. If the session has no such
// server, `appnum` and `universe_size` give defaults, and the other requests throw.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "libupmi/compat/drop_in.hpp"

namespace upmi::compat::over_pmi1 {

using client::Session;

// Sends one request, and returns a field of a successful reply.
std::string ask(Session& session, const char* what, const std::string& request,
                std::string_view reply_command, std::string_view field = "cmd");

int appnum(Session& session);
int universe_size(Session& session);
void publish(Session& session, const char* service, const char* port);
void unpublish(Session& session, const char* service);
std::string look_up(Session& session, const char* service);

// PMI-1 has no node attributes, but Flux shows a put at once on its own node.
void put_node_attribute(Session& session, std::string_view name, std::string_view value);
std::optional<std::string> node_attribute(Session& session, std::string_view name, bool wait);

// The wire has no escapes, so this refuses a text that it cannot carry.
std::string_view one_line(const char* text);

}  // namespace upmi::compat::over_pmi1
