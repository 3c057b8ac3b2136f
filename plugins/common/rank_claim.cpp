#include "plugins/common/rank_claim.hpp"

#include <pthread.h>
#include <sys/un.h>
#include <unistd.h>

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "libupmi/base/sockets.hpp"

namespace upmi::plugins {
namespace {

// A list that only grows, so that a forked child can walk it without a lock.
struct HeldSocket {
  int fd;
  ino_t identity;
  const HeldSocket* next;
};
std::atomic<const HeldSocket*> held_sockets{nullptr};

void close_held_sockets() {
  for (const HeldSocket* held = held_sockets; held != nullptr; held = held->next) {
    if (socket_identity(held->fd) == held->identity) close(held->fd);
  }
}

// FNV-1a. Programs that were built with different C++ libraries must agree on a name.
std::uint64_t fingerprint(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char letter : text) hash = (hash ^ letter) * 0x100000001b3;
  return hash;
}

}  // namespace

void claim_rank(std::string_view identity) {
  const std::string name = concat('\0', "upmi-rank.", geteuid(), '.', fingerprint(identity));
  sockaddr_un local{.sun_family = AF_UNIX};
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) +
                                           name.copy(local.sun_path, sizeof local.sun_path));
  const auto* address = reinterpret_cast<const sockaddr*>(&local);
  Descriptor claim(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (bind(claim.get(), address, size) == 0) {
    // Nothing is accepted, but whoever connects learns from the kernel who listens.
    listen(claim.get(), SOMAXCONN);
    hold_in_this_process(std::move(claim));
    return;
  }
  if (errno != EADDRINUSE) return;  // A sandbox may forbid such sockets.
  ucred holder{};
  socklen_t holder_size = sizeof holder;
  if (connect(claim.get(), address, size) < 0 ||
      getsockopt(claim.get(), SOL_SOCKET, SO_PEERCRED, &holder, &holder_size) < 0) {
    throw rank_is_taken_by(0);
  }
  // Another user can bind any name. Another copy of libupmi in this process may hold the claim.
  if (holder.uid == geteuid() && holder.pid != getpid()) throw rank_is_taken_by(holder.pid);
}

void claim_slurm_task() {
  std::string identity;
  for (const char* name :
       {"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_PROCID", "SLURM_SRUN_COMM_PORT"}) {
    append(identity, environment_variable(name).value_or(""), ' ');
  }
  claim_rank(identity);
}

Failure rank_is_taken_by(int holder) {
  return Failure(UPMI_ESTATE, holder > 0 ? concat("process ", holder) : "another process",
                 " has joined the job as this rank, so its workers and subprocesses cannot; make "
                 "the client in the rank's main process only (in Python, under if __name__ == "
                 "\"__main__\"), or give this one the method single to run it alone");
}

int hold_in_this_process(Descriptor socket) {
  static const int error = pthread_atfork(nullptr, nullptr, close_held_sockets);
  if (error != 0) throw SystemError("watch for forks", error);
  auto* const held = new HeldSocket{socket.get(), socket_identity(socket.get()), held_sockets};
  while (!held_sockets.compare_exchange_weak(held->next, held)) {
  }
  return socket.release();
}

}  // namespace upmi::plugins
