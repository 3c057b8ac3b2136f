// Takes the place of the libraries that a static libzmq would drag in: see meson.build.
//
// Brokers use only TCP, Unix sockets and CURVE. libzmq refuses PGM and NORM endpoints for their
// socket types before it calls those libraries, and it calls GSSAPI only if a socket asks for it.

#include <cstdlib>

// For pgm_init() and pgm_shutdown(), which every context calls.
extern "C" bool upmi_zmq_needs_no_setup() { return true; }

// For all the rest.
extern "C" [[noreturn]] void upmi_zmq_left_out() { std::abort(); }
