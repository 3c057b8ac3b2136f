// Ranks that go wrong around libupmi.
//
//   client_mistakes SCENE    an error from libupmi aborts the job with its text
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <thread>
#include <upmi/upmi.hpp>

namespace {

using upmi::Client;

bool is_last(const Client& pmi) { return pmi.rank() == pmi.size() - 1; }

// The others stay, as they would in a call of their own runtime.
template <void (*fail)()>
void after_finalize(Client& pmi) {
  pmi.barrier();
  pmi.finalize();
  if (is_last(pmi)) fail();
  pause();
}

void crash() { std::raise(SIGSEGV); }
void exit_with_3() { std::exit(3); }

// The application closes all that it does not know, and its own sockets take those numbers.
void reuse_descriptors(Client& pmi) {
  pmi.barrier();
  constexpr int most = 64;
  for (int fd = 3; fd < most; ++fd) close(fd);
  for (int ends[2] = {}; ends[1] < most;) socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
  try {
    pmi.finalize();
  } catch (const upmi::Error& error) {
    std::printf("%s\n", error.what());
  }
  { const Client gone = std::move(pmi); }
  for (int fd = 3; fd < most; ++fd) {
    char byte = 0;
    if (recv(fd, &byte, 1, MSG_DONTWAIT) >= 0 || errno != EAGAIN) std::printf("touched %d\n", fd);
  }
  std::exit(0);
}

void crossed_clients(Client& pmi) {
  Client second;
  (is_last(pmi) ? second : pmi).barrier();
}

// No mistake: each client has a thread of its own, and the ranks start them in different orders.
void clients_in_threads(Client& pmi) {
  Client second;
  Client& early = is_last(pmi) ? second : pmi;
  Client& late = is_last(pmi) ? pmi : second;
  std::thread other([&] {
    // It waits for something outside the process, and for longer than a census takes.
    const std::unique_ptr<FILE, int (*)(FILE*)> child(popen("sleep 2", "r"),
                                                      pclose);  // NOLINT(cert-env33-c)
    pollfd output{fileno(child.get()), POLLIN, 0};
    poll(&output, 1, -1);
    late.barrier();
  });
  early.barrier();
  other.join();
  second.finalize();
}

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, void (*)(Client&)> scenes = {
      {"roots", [](Client& pmi) { pmi.broadcast(is_last(pmi) ? pmi.rank() : 0, "value"); }},
      {"kinds",
       [](Client& pmi) { is_last(pmi) ? void(pmi.allgather(1)) : void(pmi.broadcast(0, 1)); }},
      {"barrier", [](Client& pmi) { is_last(pmi) ? pmi.barrier() : void(pmi.broadcast(0, 1)); }},
      {"late-barrier",
       [](Client& pmi) {
         for (int round = 0; round < 3; ++round) pmi.allgather(round);
         is_last(pmi) ? pmi.barrier() : void(pmi.broadcast(0, 1));
       }},
      {"locality",
       [](Client& pmi) {
         if (is_last(pmi)) pmi.locality();
         pmi.barrier();
       }},
      {"crash-after-finalize", after_finalize<crash>},
      {"exit-after-finalize", after_finalize<exit_with_3>},
      {"reuse-descriptors", reuse_descriptors},
      {"crossed-clients", crossed_clients},
      {"clients-in-threads", clients_in_threads},
  };
  Client pmi;
  pmi.bootstrap([&] {
    scenes.at(argc > 1 ? argv[1] : "")(pmi);
    pmi.barrier();  // So that the rank that has noticed ends the job before any finalizes.
    pmi.finalize();
  });
} catch (const upmi::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
