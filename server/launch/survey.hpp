// What the root asks the hosts before it plans a job, and their answers.
#pragma once

#include <span>

#include "libupmi/base/system.hpp"
#include "server/job/cluster.hpp"
#include "server/job/layout.hpp"
#include "server/net/ports.hpp"

namespace upmi::launch {

// `first_host` is the number of the host that gets rank 0.
Survey survey_for(const JobSpec& spec, int first_host);

// Adds the answers of host `self` to `machine`. Returns the port that it names, if any, which stays
// free while the socket is open. Throws std::runtime_error.
net::BoundPort answer_survey(const Survey& survey, const Network& network, int self,
                             Machine& machine);

// Exchanges that port for another, unless the range has no other. Returns the port's number.
int renew_port(net::BoundPort& kept, const Network& network);

}  // namespace upmi::launch
