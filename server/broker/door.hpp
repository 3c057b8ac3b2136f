// Limits the connections that ZeroMQ accepts. By itself it accepts any number, which uses up the
// descriptors that the ranks need, and on a Unix socket it aborts when there are none left.
#pragma once

namespace upmi::broker::door {

// Connections to this listening socket count against the allowance. The others are closed at once.
void guard(int listener);
void allow(int connections);
// The sockets have been closed, and others may take their numbers.
void forget_all();

}  // namespace upmi::broker::door
