// Limits the connections that ZeroMQ accepts. By itself it accepts any number, which uses up the
// descriptors that the ranks need, and on a Unix socket it aborts when there are none left.
#pragma once

namespace upmi::broker::door {

// There is one door for the whole process. ZmqChildren calls these, on the loop's thread.

// Starts afresh, with no listening socket guarded. Beyond that many open connections, a new
// connection is closed at once.
void open(int most_connections);
// The limit holds for all the listening sockets that are guarded, together.
void guard(int listener);
// Makes room for another connection.
void note_connection_closed();
// No further connection is let in.
void shut();

}  // namespace upmi::broker::door
