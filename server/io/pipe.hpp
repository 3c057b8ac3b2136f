// Pipes, and the other descriptors that a child gets as its standard streams.
#pragma once

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#include <cstdlib>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"

namespace upmi::io {

struct Pipe {
  Descriptor reader;
  Descriptor writer;

  static Pipe open() {
    int ends[2];
    check(pipe2(ends, O_CLOEXEC), "create a pipe");
    return {Descriptor(ends[0]), Descriptor(ends[1])};
  }

  // One that its writer takes for a terminal, and that changes no byte; a plain one if there is
  // none to be had. Its reader never waits.
  static Pipe open_terminal(const winsize& size) {
    constexpr int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
    Pipe pipe{Descriptor(posix_openpt(flags | O_NONBLOCK))};
    if (!pipe.reader || unlockpt(pipe.reader.get()) != 0) return open();
    pipe.writer.reset(ioctl(pipe.reader.get(), TIOCGPTPEER, flags));
    termios modes{};
    if (!pipe.writer || tcgetattr(pipe.writer.get(), &modes) != 0) return open();
    cfmakeraw(&modes);
    ioctl(pipe.writer.get(), TIOCSWINSZ, &size);
    return tcsetattr(pipe.writer.get(), TCSANOW, &modes) == 0 ? std::move(pipe) : open();
  }

  // As a link in /proc/PID/fd shows it.
  static std::string name_of_writer(const Descriptor& reader) {
    if (unsigned number = 0; ioctl(reader.get(), TIOCGPTN, &number) == 0)
      return concat("/dev/pts/", number);
    struct stat pipe {};
    fstat(reader.get(), &pipe);
    return concat("pipe:[", pipe.st_ino, ']');
  }
};

// A descriptor of standard input that can be given away.
inline Descriptor copy_of_stdin() {
  return Descriptor(check(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3), "pass on standard input"));
}

inline Descriptor open_null() {
  return Descriptor(check(::open("/dev/null", O_RDWR | O_CLOEXEC), "open /dev/null"));
}

}  // namespace upmi::io
