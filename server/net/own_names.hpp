// Asks the name service which of a job's hosts are this machine.
#pragma once

#include <set>
#include <string>
#include <vector>

namespace upmi::net {

// Those of `names` that stand for loopback or for an address of this machine. Some names are known
// only to ssh, and a name server may be slow to say so. Names that have no answer after 2 s are
// therefore left out.
std::set<std::string> own_names_among(const std::vector<std::string>& names);

}  // namespace upmi::net
