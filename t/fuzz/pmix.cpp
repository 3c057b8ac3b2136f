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
    wire::is_before(handshake->version, {4, 2, 4});
    const auto number = pmix::namespace_number("job", handshake->proc.nspace);
    require(!number || pmix::namespace_name("job", *number) == handshake->proc.nspace,
            "a namespace has one name");
  }
  for (const wire::Packing packing : {wire::Packing::fixed, wire::Packing::squashed}) {
    wire::status_of(message, packing);
    const auto request = wire::read_request(message, packing);
    if (!request) continue;
    require(request->procs.size() <= input.size(), "a list is no longer than its message");
    require(request->kind != wire::Request::Kind::get || request->procs.size() == 1,
            "a get has an owner");
    require(request->timeout.value_or(Duration{1}) > Duration{}, "a timeout is positive");
    const std::string reply = wire::reply(message, wire::Status::timeout, packing);
    require(wire::message_size(reply) == reply.size(), "a reply has the size that it says");
  }
  require(wire::for_libpmix(message, message).size() == message.size(), "a request keeps its size");
  decode<pmix::FromLibrary>(input);
}

}  // namespace upmi::fuzz
