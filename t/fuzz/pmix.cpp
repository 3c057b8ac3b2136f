// What a PMIx client sends to the gate, and what libpmix's process sends back.
#include "server/pmix/messages.hpp"
#include "server/pmix/wire.hpp"
#include "t/fuzz/targets.hpp"

namespace upmi::fuzz {

// The input is a message's body.
void pmix(std::string_view input) {
  namespace wire = pmix::wire;
  const std::string message = concat(std::string(wire::header_size, '\0'), input);
  if (const auto handshake = wire::read_handshake(message)) {
    require(input.find(handshake->proc.nspace) != std::string_view::npos,
            "a name comes from the input");
    const auto number = pmix::namespace_number("job", handshake->proc.nspace);
    require(!number || pmix::namespace_name("job", *number) == handshake->proc.nspace,
            "a namespace has one name");
  }
  const wire::Dialect dialects[] = {
      {{2, 1, 0}, false}, {{3, 2, 0}, false}, {{4, 2, 2}}, {{6, 1, 0}}};
  for (const wire::Dialect& dialect : dialects) {
    wire::status_of(message, dialect);
    wire::is_in_another_packing(message, dialect);
    wire::lacks_key(message, 0, "card", dialect);
    const auto request = wire::read_request(message, dialect);
    if (!request) continue;
    require(request->procs.size() <= input.size(), "a list is no longer than its message");
    require(request->command != wire::Command::get || request->procs.size() == 1,
            "a get has an owner");
    require(request->timeout.value_or(Duration{1}) > Duration{}, "a timeout is positive");
    const std::string reply = wire::reply_to(message, wire::Status::timeout, dialect);
    require(wire::message_size(reply) == reply.size(), "a reply has the size that it says");
    wire::Changes same{std::string(request->text)};
    if (!request->procs.empty()) same.members = request->procs;  // The gate never lists nobody.
    const std::string untimed = wire::for_libpmix(*request, dialect, same);
    const auto again = wire::read_request(untimed, dialect);
    require(again && !again->timeout && again->text == request->text &&
                again->procs.size() == request->procs.size(),
            "hiding a timeout hides nothing else");
  }
  decode<pmix::FromServer>(input);
}

}  // namespace upmi::fuzz
