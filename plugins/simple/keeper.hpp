// A small shell process that sends the rank's last request to the launcher, after the rank has
// ended or called exec. No code in the rank itself runs at _exit(2), at exec or in a crash.
//
// The keeper is no child of the rank, and ends when the rank does.
#pragma once

#include <sys/types.h>

#include <string>

namespace upmi::plugins::simple {

// Owns the control socket, whose end tells the shell that the rank has ended. Only the Finalizer
// makes and destroys a keeper, under the connection's turn.
class Keeper {
 public:
  // When the rank ends, the shell sends `finalize` to `launcher`. If `finalize` is empty, it
  // instead passes on an abort that MPI has left in the non-blocking socket `requests`. Throws if
  // /bin/sh cannot be started, or if the keeper would become this process's child or be killed with
  // it.
  Keeper(int launcher, int requests, const std::string& finalize);
  Keeper(const Keeper&) = delete;
  Keeper& operator=(const Keeper&) = delete;

  // Dismisses the shell, which sends nothing. Waits until it has closed the launcher's socket.
  ~Keeper();

 private:
  int control_ = -1;
  ino_t identity_ = 0;
};

}  // namespace upmi::plugins::simple
