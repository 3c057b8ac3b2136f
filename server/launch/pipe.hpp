#pragma once

#include <fcntl.h>
#include <unistd.h>

#include "libupmi/base/system.hpp"

namespace upmi::launch {

struct Pipe {
  Descriptor reader;
  Descriptor writer;

  static Pipe open() {
    int ends[2];
    check(pipe2(ends, O_CLOEXEC), "create a pipe");
    return {Descriptor(ends[0]), Descriptor(ends[1])};
  }
};

inline Descriptor open_null() {
  return Descriptor(check(::open("/dev/null", O_RDWR | O_CLOEXEC), "open /dev/null"));
}

}  // namespace upmi::launch
