#include "server/launch/survey.hpp"

#include "server/bind/binder.hpp"
#include "server/net/ports.hpp"

namespace upmi::launch {

Survey survey_for(const JobSpec& spec, int first_host) {
  return {!spec.programs.empty() && needs_unit_counts(spec),
          spec.torch ? std::optional(first_host) : std::nullopt};
}

net::BoundPort answer_survey(const Survey& survey, const Network& network, int self,
                             Machine& machine) {
  if (survey.units) machine.units = bind::Binder().unit_counts();
  if (!survey.rendezvous) return {};
  std::vector<net::Address> addresses = net::own_addresses();
  if (const auto wanted =
          network.interface.empty() ? std::nullopt : net::find_address(network.interface)) {
    addresses = {*wanted};
  }
  std::erase_if(addresses, [](const net::Address& each) { return each.is_loopback(); });
  net::sort_by_likelihood(addresses);
  for (const net::Address& address : addresses) machine.addresses.push_back(address.cidr());
  if (survey.rendezvous != self) return {};
  net::BoundPort port = net::reserve_port(network.ports);
  machine.free_port = port.number;
  return port;
}

int renew_port(net::BoundPort& kept, const Network& network) try {
  kept = net::reserve_port(network.ports);
  return kept.number;
} catch (const std::runtime_error&) {
  return kept.number;
}

}  // namespace upmi::launch
