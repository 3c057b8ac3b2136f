// A small shell process that sends the rank's last request to the launcher, after the rank has
// ended or called exec. No code in the rank itself runs at _exit(2), at exec or in a crash.
//
// The keeper is no child of the rank, and ends when the rank does.
#pragma once

#include <sys/types.h>

#include <string>

namespace upmi::plugins::simple {

class Keeper {
 public:
  // Sends `finalize`. If that is empty, it passes on an abort that MPI has left in `requests`,
  // which must not block. Throws if /bin/sh cannot be started, or if the keeper would become this
  // process's child or be killed with it.
  Keeper(int launcher, int requests, const std::string& finalize);
  Keeper(const Keeper&) = delete;
  Keeper& operator=(const Keeper&) = delete;

  // The keeper sends nothing, and has let go of the launcher's socket when this returns.
  ~Keeper();

 private:
  int control_ = -1;
  ino_t identity_ = 0;
};

}  // namespace upmi::plugins::simple
