// The client's contract as a rank sees it, for every backend under every launcher.
//
//   client_contract STEP...    runs the steps in order; a failed expectation aborts the job
#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <upmi/upmi.hpp>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <map>
#include <numeric>
#include <thread>

namespace {

using upmi::Client;

void expect(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error("expected " + what);
}

upmi_status status_of(const std::function<void()>& call) {
  try {
    call();
    return UPMI_OK;
  } catch (const upmi::Error& error) {
    return error.status();
  }
}

std::string noise(std::size_t size, unsigned seed) {
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>((seed = seed * 1664525 + 1013904223) >> 24);
  return bytes;
}

int neighbour(const Client& pmi) { return (pmi.rank() + 1) % pmi.size(); }

void values(Client& pmi) {
  const std::size_t sizes[] = {0, 1, 2, 3, 128, 680, 690, 750, 768, 1023, 1024, 5000, 1 << 20};
  for (const auto size : sizes) pmi.put(std::to_string(size), noise(size, pmi.rank()));
  pmi.barrier();
  for (const auto size : sizes) {
    for (const int rank : {pmi.rank(), neighbour(pmi)}) {
      expect(pmi.get(rank, std::to_string(size)) == noise(size, rank),
             "a value of " + std::to_string(size) + " bytes to arrive whole");
    }
  }
}

void largest(Client& pmi) {
  if (pmi.rank() == 0) pmi.put("largest", noise(UPMI_VALUE_MAX, 7));
  pmi.barrier();
  expect(pmi.get(0, "largest") == noise(UPMI_VALUE_MAX, 7), "the largest value to arrive whole");
}

void keys(Client& pmi) {
  const std::string longest(UPMI_KEY_MAX - 1, 'k');
  const std::string odd[] = {"",           "a b",   "a=b;c/d", "line\nfeed",          "back\\slash",
                             "ключ",       "\xff!", "upmi1k0", "PMI_process_mapping", longest + "1",
                             longest + "2"};
  for (const auto& key : odd) pmi.put(key, key + std::to_string(pmi.rank()));
  expect(!pmi.try_get(pmi.rank(), "a b"), "a put to stay hidden until the barrier");
  pmi.barrier();
  for (const auto& key : odd) {
    expect(pmi.get(neighbour(pmi), key) == key + std::to_string(neighbour(pmi)), "key " + key);
  }
  expect(!pmi.try_get(neighbour(pmi), "absent"), "a miss");
}

void replacement(Client& pmi) {
  const auto value = [](int rank, int round) { return noise(round % 3 * 1500, rank + round); };
  for (int round = 0; round < 30; ++round) {
    pmi.put("changing", "overwritten before the barrier");
    pmi.put("changing", value(pmi.rank(), round));
    pmi.barrier();
    if (round % 4 == 0) pmi.barrier();
    if (round % 5 == 0) continue;
    // Faster ranks are already putting the next round's.
    expect(pmi.get(neighbour(pmi), "changing") == value(neighbour(pmi), round),
           "a later put to replace an earlier one, at the barrier");
  }
}

void raw(Client& pmi) {
  const std::string texts[] = {"plain", "", "a b;c=d/e\\f\ng", "upmi1.0.0.0.",
                               std::string(1023, 'x')};
  const auto key = [](int rank, const std::string& text) {
    return "raw-" + std::to_string(rank) + "-" + text.substr(0, 12);
  };
  for (const auto& text : texts) pmi.put_raw(key(pmi.rank(), text), text);
  pmi.barrier();
  for (const auto& text : texts) {
    expect(pmi.get_raw(key(neighbour(pmi), text)) == text, "the raw value " + text);
  }
  expect(!pmi.get_raw("absent"), "a raw miss");
  expect(!pmi.try_get(pmi.rank(), key(pmi.rank(), "plain")), "the namespaces to be apart");
}

void collectives(Client& pmi) {
  std::vector<int> ranks(pmi.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  expect(pmi.allgather(pmi.rank()) == ranks, "every rank's number");
  for (int round = 0; round < 6; ++round) {
    const auto share = [&](int rank) { return noise((rank + round) % 4 * 700, rank * round); };
    const auto shares = pmi.allgather(share(pmi.rank()));
    for (const int rank : ranks) expect(shares.at(rank) == share(rank), "each rank's share");
    const int root = round % pmi.size();
    expect(pmi.broadcast(root, share(pmi.rank())) == share(root), "the root's bytes");
    expect(pmi.broadcast(root, 0.5 * pmi.rank()) == 0.5 * root, "the root's number");
  }
}

bool is_readable(const upmi::Request& request, int timeout_ms) {
  pollfd watched{request.fd(), POLLIN, 0};
  return poll(&watched, 1, timeout_ms) == 1;
}

// The other ranks enter only once rank 0 has started three collectives, and seen none complete.
void requests(Client& pmi) {
  const char* const signal = "requests-started";
  const auto share = [](int rank) { return noise(static_cast<std::size_t>(rank) * 900, rank); };
  while (pmi.rank() != 0 && access(signal, F_OK) != 0) usleep(1000);
  pmi.put("early", share(pmi.rank()));
  const upmi::Request barrier = pmi.ibarrier();
  const auto texts = pmi.iallgather(share(pmi.rank()));
  const auto numbers = pmi.iallgather(pmi.rank());
  pmi.put("late", "not published yet");
  if (pmi.rank() == 0 && pmi.size() > 1) {
    expect(!barrier.done() && !is_readable(barrier, 0), "a request to wait for the other ranks");
    const std::ofstream created(signal);
  }
  expect(is_readable(numbers, -1) && numbers.done(), "the descriptor to announce the result");
  expect(barrier.done() && is_readable(texts, 0), "requests to complete in order");
  if (pmi.rank() == 0) unlink(signal);
  barrier.wait();
  const auto shares = texts.wait();
  for (int rank = 0; rank < pmi.size(); ++rank) {
    expect(shares.at(rank) == share(rank) && numbers.wait().at(rank) == rank, "each rank's share");
  }
  expect(pmi.get(neighbour(pmi), "early") == share(neighbour(pmi)), "a request to publish puts");
  expect(!pmi.try_get(neighbour(pmi), "late"), "a later put to wait for a later barrier");

  const auto mixed = pmi.rank() == 0 ? pmi.allgather(7) : pmi.iallgather(7).wait();
  expect(mixed == std::vector<int>(pmi.size(), 7), "a request to match a blocking call");
  pmi.put("dropped", "still published");
  pmi.ibarrier();
  expect(pmi.get(neighbour(pmi), "dropped") == "still published", "a get to wait for a request");
  pmi.ibarrier();  // The next collective, or the finalize, waits for this one.
}

void request_without_descriptor(Client& pmi) {
  pmi.put("kept", "for the next barrier");
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit exhausted{0, limit.rlim_max};
  setrlimit(RLIMIT_NOFILE, &exhausted);
  const upmi_status status = status_of([&] { pmi.ibarrier(); });
  setrlimit(RLIMIT_NOFILE, &limit);
  expect(status == UPMI_ESYSTEM, "a request to need a descriptor");
  pmi.ibarrier().wait();
  expect(pmi.get(neighbour(pmi), "kept") == "for the next barrier", "the put to be kept");
}

// Only rank 0 returns, with a request that cannot complete.
void pending_request(Client& pmi) {
  pmi.barrier();
  if (pmi.rank() != 0) pause();
  pmi.ibarrier();
}

void locality(Client& pmi) {
  const upmi::Locality here = pmi.locality();
  expect(here.local_ranks.at(here.local_rank) == pmi.rank(), "to be among the local ranks");
  expect(pmi.allgather(here.node) == here.node_of_rank, "the ranks to agree on the nodes");
  std::printf("rank=%d method=%s node=%d/%d local=%d/%d\n", pmi.rank(), pmi.method().c_str(),
              here.node, here.node_count, here.local_rank, here.local_size);
  std::fflush(stdout);
}

void threads(Client& pmi) {
  std::thread([&] { pmi.put("from a thread", "gone by now"); }).join();
  pmi.barrier();
  pmi.barrier();
  expect(pmi.get(neighbour(pmi), "from a thread") == "gone by now", "the thread's put");
}

void cancellation(Client& pmi) {
  bool calls_returned = false;
  bool survived = false;
  std::thread([&] {
    pthread_cancel(pthread_self());
    pmi.put("cancelled", "but delivered");
    pmi.barrier();
    calls_returned =
        pmi.get(neighbour(pmi), "cancelled") == "but delivered" && pmi.allgather(1)[0] == 1;
    pthread_testcancel();
    survived = true;
  }).join();
  expect(calls_returned && !survived, "a cancellation to wait until the calls have returned");
}

void mismatch(Client& pmi) {
  pmi.allgather("an earlier share");
  pmi.allgather("and another");
  if (pmi.rank() == 0) {
    expect(status_of([&] { pmi.barrier(); }) == (pmi.size() > 1 ? UPMI_ESTATE : UPMI_OK),
           "a barrier to notice the allgather");
  } else {
    expect(status_of([&] { pmi.allgather("x"); }) == UPMI_ESTATE, "no stale share from rank 0");
  }
  pmi.barrier();
}

void forked_child(Client& pmi) {
  const pid_t child = fork();
  if (child == 0) {
    const bool refused = status_of([&] { pmi.barrier(); }) == UPMI_ESTATE &&
                         status_of([&] { pmi.finalize(); }) == UPMI_ESTATE;
    pmi.abort(refused ? 42 : 1, "only the child ends");
  }
  int status = 0;
  waitpid(child, &status, 0);
  expect(WEXITSTATUS(status) == 42, "a forked child to be refused");
  const char* socket = std::getenv("PMI_FD");
  expect(socket == nullptr || fcntl(std::atoi(socket), F_GETFD) == FD_CLOEXEC, "close-on-exec");
  pmi.barrier();
}

void abort_last_rank(Client& pmi) {
  if (pmi.rank() == pmi.size() - 1) pmi.abort(7, "the last rank gives up");
  pmi.barrier();
  pause();  // Some launchers open the barrier for the survivors before they kill them.
}

std::size_t entries_in(const char* directory) {
  std::size_t count = 0;
  DIR* listing = opendir(directory);
  while (readdir(listing) != nullptr) ++count;
  closedir(listing);
  return count;
}

// Descriptors, and the bytes mapped from the launcher's shared memory.
std::pair<std::size_t, std::size_t> holdings() {
  std::size_t mapped = 0;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("memfd:") == std::string::npos) continue;
    expect(line.find(" r--") != std::string::npos, "read-only shared memory");
    mapped +=
        std::stoull(line.substr(line.find('-') + 1), nullptr, 16) - std::stoull(line, nullptr, 16);
  }
  return {entries_in("/proc/self/fd"), mapped};
}

void flat_memory(Client& pmi) {
  const std::string share = noise(4096, pmi.rank());
  std::size_t early = 0;
  for (int round = 0; round < 500; ++round) {
    pmi.allgather(share);
    if (round < 50) early = std::max(early, holdings().second);
  }
  expect(early > 0 && holdings().second <= early, "shared memory that does not grow");
}

// Needs a launcher that allows another init.
void generations(Client& pmi) {
  pmi.finalize();
  { const Client gone = std::move(pmi); }
  const auto before = holdings();
  for (int round = 0; round < 50; ++round) {
    Client again;
    expect(!again.get_raw("generation"), "an empty store");
    again.put_raw("generation", "used");
    expect(again.allgather(round) == std::vector<int>(again.size(), round), "this round's shares");
    if (round % 3 != 0) again.finalize();
  }
  expect(holdings() == before, "no descriptor or mapping to be left");
  pmi = Client();
}

void second_init(Client& pmi) {
  pmi.finalize();
  { const Client gone = std::move(pmi); }
  pmi = Client();
}

// Rank 0 stops its parent, which serves PMI to it, for half a second.
void hold_up_server(Client& pmi) {
  if (pmi.rank() != 0) return;
  const pid_t server = getppid();
  kill(server, SIGSTOP);
  if (fork() != 0) return;
  usleep(500'000);
  kill(server, SIGCONT);
  _exit(0);
}

// Returns in rank 0, while another thread's abort waits to flush the output.
void begin_abort(Client& pmi) {
  pmi.barrier();
  if (pmi.rank() != 0) pause();
  const auto before = entries_in("/proc/self/task");
  flockfile(stdout);
  std::thread([&pmi] { pmi.abort(9, "from another thread"); }).detach();
  // That thread, its watchdog and the one that flushes.
  while (entries_in("/proc/self/task") < before + 3) std::this_thread::yield();
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)(Client&)> steps = {
      {"values", values},
      {"largest", largest},
      {"keys", keys},
      {"replacement", replacement},
      {"raw", raw},
      {"collectives", collectives},
      {"requests", requests},
      {"request-without-descriptor", request_without_descriptor},
      {"pending-request", pending_request},
      {"rank-0-stalls-a-request",
       [](Client& pmi) { pmi.rank() == 0 ? void(pause()) : pmi.ibarrier().wait(); }},
      {"rank-0-leaves-a-request",
       [](Client& pmi) { pmi.rank() == 0 ? void() : void(is_readable(pmi.ibarrier(), -1)); }},
      {"abort-here", [](Client& pmi) { pmi.abort(9, "beside a request"); }},
      {"locality", locality},
      {"threads", threads},
      {"cancellation", cancellation},
      {"mismatch", mismatch},
      {"fork", forked_child},
      {"barrier", [](Client& pmi) { pmi.barrier(); }},
      {"abort", abort_last_rank},
      {"flat-memory", flat_memory},
      {"hold-up-server", hold_up_server},
      {"generations", generations},
      {"second-init", second_init},
      {"begin-abort", begin_abort},
      {"finalize", [](Client& pmi) { pmi.finalize(); }},
      {"destroy", [](Client& pmi) { const Client gone = std::move(pmi); }},
      {"exit", [](Client& /*pmi*/) { std::exit(0); }},
      {"exits",
       [](Client& /*pmi*/) {
         for (int count = 0; count < 8; ++count) std::thread(std::exit, 0).detach();
         pause();
       }},
      {"_exit", [](Client& /*pmi*/) { _exit(0); }},
      {"rank-0-stalls", [](Client& pmi) { pmi.rank() == 0 ? void(pause()) : pmi.barrier(); }},
      {"abort-beside-barrier",
       [](Client& pmi) {
         if (pmi.rank() != 0) pause();
         pmi.set_timeout(upmi::no_timeout);
         const std::string state = "/proc/self/task/" + std::to_string(getpid()) + "/stat";
         std::thread([&] {
           for (std::string line; line.find(") S ") == std::string::npos;) {
             std::getline(std::ifstream(state), line);  // until the main thread waits
           }
           pmi.abort(9, "from another thread");
         }).detach();
         pmi.barrier();
         pause();
       }},
  };
  try {
    Client pmi;
    pmi.bootstrap([&] {
      for (int i = 1; i < argc; ++i) steps.at(argv[i])(pmi);
      pmi.finalize();
    });
  } catch (const upmi::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
