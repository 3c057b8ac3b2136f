// The method `simple`, against a server whose replies are written before each call.
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <cstring>

#include "libupmi/base/launch.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "libupmi/wire/fast.hpp"
#include "libupmi/wire/segment.hpp"
#include "t/client/support.hpp"

using namespace std::chrono_literals;
using upmi::Descriptor;

namespace {

constexpr std::string_view hydra_greeting =
    "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0\n"
    "cmd=maxes kvsname_max=256 keylen_max=64 vallen_max=1024\n"
    "cmd=my_kvsname kvsname=kvs_1\n";
constexpr std::string_view upmi_greeting =
    "cmd=response_to_init rc=0 pmi_version=1 pmi_subversion=1 upmi=1 upmi_kvsname=job "
    "upmi_appnum=0 upmi_universe=2 upmi_fast=1\n";

// The replies to a plain barrier, after which a rank checks that the next rank has put no share.
constexpr std::string_view plain_barrier = "cmd=barrier_out\ncmd=get_result rc=-1\n";

struct Server {
  explicit Server(std::string_view greeting) {
    // A relay lasts as long as its process, so only a Child may have one. ThreadSanitizer also
    // allows no new thread in the child of a process that has several.
    upmi::rule_out_mpi();
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    near.reset(ends[0]);
    far.reset(ends[1]);
    environment.set("PMI_FD", std::to_string(far.get()));
    say(greeting);
  }

  void say(std::string_view replies) const { REQUIRE(upmi::write_all(near.get(), replies) == 0); }

  std::string heard() const {
    std::string requests(1 << 16, '\0');
    const ssize_t size = recv(near.get(), requests.data(), requests.size(), MSG_DONTWAIT);
    return requests.substr(0, std::max<ssize_t>(size, 0));
  }

  // Reads requests until `text` has come.
  std::string await(std::string_view text) const {
    std::string requests;
    for (; requests.find(text) == std::string::npos; requests += heard()) {
      pollfd readable{near.get(), POLLIN, 0};
      REQUIRE(poll(&readable, 1, 30'000) == 1);
    }
    return requests;
  }

  void open_fast_barrier(int keep, std::initializer_list<upmi::wire::fast::Record> records) const {
    std::string run;
    for (const auto& record : records) append_record(run, record);
    const std::string_view runs[] = {run};
    const Descriptor memory(memfd_create("segment", 0));
    REQUIRE(upmi::write_all(memory.get(), upmi::wire::segment::build(runs)) == 0);

    std::string reply = upmi::concat("cmd=upmi_barrier_out rc=0 keep=", keep, " segments=1\n");
    iovec vector{reply.data(), reply.size()};
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
    const msghdr message{.msg_iov = &vector,
                         .msg_iovlen = 1,
                         .msg_control = control,
                         .msg_controllen = sizeof control};
    cmsghdr* const rights = CMSG_FIRSTHDR(&message);
    *rights = {
        .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    const int fd = memory.get();
    std::memcpy(CMSG_DATA(rights), &fd, sizeof fd);
    REQUIRE(sendmsg(near.get(), &message, 0) > 0);
  }

  Environment environment{{"PMI_RANK", "0"}, {"PMI_SIZE", "2"}, {"UPMI_TIMEOUT", "60s"}};
  Descriptor near;
  Descriptor far;
};

// Runs `body` in a forked child.
class Child {
 public:
  explicit Child(const std::function<void()>& body) : pid_(fork()) {
    if (pid_ == 0) _exit(failure_of(body).status() == UPMI_OK ? 0 : 100);
  }

  int exit_status() const {
    int status = 0;
    waitpid(pid_, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  void kill() const {
    ::kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

 private:
  pid_t pid_;
};

}  // namespace

TEST_CASE("a PMI_FD that is no socket is blamed on a wrapper, even in a job of one") {
  const Environment environment{{"PMI_RANK", "0"}, {"PMI_SIZE", "1"}, {"PMI_FD", "999"}};
  check_failure(failure_of_init(), UPMI_ENOMETHOD, "closed; usually a wrapper closed it");
  const Descriptor file(open("/dev/null", O_RDWR));
  environment.set("PMI_FD", std::to_string(file.get()));
  check_failure(failure_of_init(), UPMI_ENOMETHOD, "not a stream socket; usually a wrapper");
}

TEST_CASE("a socket of the program's own that took PMI_FD's number is left alone") {
  const Server server(hydra_greeting);
  fcntl(server.far.get(), F_SETFD, FD_CLOEXEC);
  check_failure(failure_of_init(), UPMI_ENOMETHOD, "a socket that this process opened");
  CHECK(server.heard().empty());
}

TEST_CASE("the launcher's socket is still used if the program made it close-on-exec") {
  const Server server(hydra_greeting);
  const Child rank([&] {
    fcntl(server.far.get(), F_SETFD, FD_CLOEXEC);
    const upmi::Client pmi;
  });
  CHECK(rank.exit_status() == 0);
}

TEST_CASE("listing the methods says nothing to the launcher") {
  const Server server("");
  CHECK(upmi::methods({.methods = "^libpmi2"}).at(0).prospect == UPMI_METHOD_CHOSEN);
  CHECK(server.heard().empty());
}

TEST_CASE("no request is longer than Slurm reads") {
  const Server server(hydra_greeting);
  upmi::Client pmi;
  CHECK(fcntl(server.far.get(), F_GETFD) == FD_CLOEXEC);
  pmi.put_raw(std::string(63, 'k'), std::string(1000, 'v'));
  server.say(upmi::concat("cmd=put_result rc=0\ncmd=put_result rc=0\n", plain_barrier));
  pmi.barrier();
  const std::string requests = server.heard();
  for (const auto line : upmi::split(requests, '\n')) CHECK(line.size() < 1024);
}

TEST_CASE("replies are read as real servers write them") {
  const Server server(hydra_greeting);
  upmi::Client pmi;
  server.say("cmd=get_result rc=0 msg=success value=a=b found=TRUE\n");
  CHECK(pmi.get_raw("k") == "a=b");
  server.say("cmd=get_result rc=-1 msg=key_k_not_found value=unknown\n");
  CHECK_FALSE(pmi.get_raw("k"));
  server.say("cmd=get_result rc=0 value=(vector,(5,2,1))\n");
  CHECK(pmi.locality().node_of_rank == std::vector{0, 1});
}

TEST_CASE("without a usable mapping, host names decide locality") {
  const Server server(hydra_greeting);
  upmi::Client pmi;
  server.say(
      "cmd=get_result rc=0 value=(garbage)\ncmd=put_result rc=0\ncmd=barrier_out\n"
      "cmd=get_result rc=0 value=upmi1.1.1.2147483652.YQ\n"
      "cmd=get_result rc=0 value=upmi1.1.1.2147483652.Yg\n");
  CHECK(pmi.locality().node_count == 2);
}

TEST_CASE("a value that an early rank put for the next barrier stays hidden") {
  const Server server(hydra_greeting);
  upmi::Client pmi;
  server.say(upmi::concat(plain_barrier, "cmd=get_result rc=0 value=upmi1.1.2.2.YQ\n"));
  pmi.barrier();
  CHECK_FALSE(pmi.try_get(1, "k"));
}

TEST_CASE("a launcher that fails is an error for good, and raises no SIGPIPE") {
  Server server(hydra_greeting);
  upmi::Client pmi;
  SECTION("it hangs up") {
    server.near.reset();
    check_failure(failure_of([&] { pmi.barrier(); }), UPMI_ELAUNCHER, "closed the PMI connection");
  }
  SECTION("it refuses") {
    server.say("cmd=barrier_out rc=1 msg=no way\n");
    check_failure(failure_of([&] { pmi.barrier(); }), UPMI_ELAUNCHER, "the barrier: no way");
  }
  SECTION("it talks nonsense") {
    server.say("\x1b[2J\n");
    check_failure(failure_of([&] { pmi.barrier(); }), UPMI_ELAUNCHER, "\"\\x1b[2J\" in place of");
  }
  SECTION("it is silent") {
    pmi.set_timeout(10ms);
    check_failure(failure_of([&] { pmi.barrier(); }), UPMI_ETIMEDOUT, "barrier timed out after 10");
  }
  SECTION("it is silent, and the caller's time has run out") {
    pmi.set_timeout(GENERATE(0ms, -5ms));
    check_failure(failure_of([&] { pmi.barrier(); }), UPMI_ETIMEDOUT, "barrier timed out after 0");
  }
  check_failure(failure_of([&] { pmi.barrier(); }), UPMI_ESTATE, "only abort and destroy");
}

TEST_CASE("the default timeout is the one of init") {
  const Server server(hydra_greeting);
  upmi::Client pmi({.timeout = 20ms});
  pmi.set_timeout(upmi::no_timeout);
  pmi.set_timeout(upmi::default_timeout);
  check_failure(failure_of([&] { pmi.barrier(); }), UPMI_ETIMEDOUT, "timed out after 20");
}

TEST_CASE("clients share a foreign server's one init, and its finalize waits for the exit") {
  const Server server(hydra_greeting);
  const std::string_view limits = hydra_greeting.substr(hydra_greeting.find("cmd=maxes"));
  const Child rank([&] {
    upmi::Client first;
    server.say(limits);
    upmi::Client second;
    first.finalize();
    second.finalize();
    server.say(limits);
    upmi::Client().finalize();
  });
  CHECK(rank.exit_status() == 0);
  const std::string asks = "cmd=get_maxes\ncmd=get_my_kvsname\n";
  CHECK(server.await("cmd=finalize\n") == upmi::concat("cmd=init pmi_version=1 pmi_subversion=1\n",
                                                       asks, asks, asks, "cmd=finalize\n"));
}

TEST_CASE("a Slurm that ignores an init is told from one that is slow") {
  const Server server("");
  for (const char* name : {"PMI_JOBID", "SLURM_STEP_ID", "SLURM_STEP_NUM_TASKS"}) {
    server.environment.set(name, "2");
  }
  prctl(PR_SET_NAME, "slurmstepd");
  const bool is_slow = GENERATE(true, false);
  const Child rank([] { const upmi::Client pmi; });
  server.await("cmd=get_maxes");
  const std::string_view maxes = "cmd=maxes kvsname_max=256 keylen_max=64 vallen_max=1024\n";
  if (is_slow) server.say(upmi::concat("cmd=response_to_init rc=0\n", maxes));
  server.say(upmi::concat(maxes, "cmd=my_kvsname kvsname=1.2\n"));
  CHECK((rank.exit_status() == 0) == is_slow);
}

TEST_CASE("on the fast path init and a barrier take one request each, and a get none") {
  const Server server(upmi_greeting);
  upmi::Client pmi;
  CHECK(server.heard() == "cmd=init pmi_version=1 pmi_subversion=1\n");

  server.open_fast_barrier(0, {{"old", "1"}, {"replaced", "1"}, {"upmi1k1-k", "upmi1.1.1.0.YQ"}});
  pmi.barrier();
  CHECK_THAT(server.heard(), Catch::StartsWith("cmd=upmi_barrier"));
  CHECK(pmi.get(1, "k") == "a");
  CHECK_FALSE(pmi.try_get(0, "k"));
  CHECK(server.heard().empty());

  pmi.put_raw("k", "v");
  server.open_fast_barrier(1, {{"replaced", "2"}});
  pmi.barrier();
  CHECK(server.heard() == std::string("cmd=upmi_barrier bytes=10\n\1\0\0\0\1\0\0\0kv", 36));
  CHECK(pmi.get_raw("old") == "1");
  CHECK(pmi.get_raw("replaced") == "2");

  server.open_fast_barrier(0, {{"merged", "3"}});
  pmi.barrier();
  CHECK_FALSE(pmi.get_raw("old"));

  server.say("cmd=upmi_barrier_out rc=0 keep=1 segments=1\n");
  check_failure(failure_of([&] { pmi.barrier(); }), UPMI_ELAUNCHER, "UPMI_FAST_PATH=0");
}

TEST_CASE("an abort prints its own message if a request was cut short") {
  const Server server(upmi_greeting);
  const Descriptor messages(memfd_create("stderr", 0));
  const pid_t rank = fork();
  if (rank == 0) {
    dup2(messages.get(), STDERR_FILENO);
    upmi::Client pmi;
    pmi.put("more than a socket holds", std::string(4 << 20, 'x'));
    pmi.set_timeout(10ms);
    pmi.bootstrap([&] { pmi.barrier(); });
    _exit(0);
  }
  waitpid(rank, nullptr, 0);
  CHECK_THAT(upmi::read_file(upmi::concat("/proc/self/fd/", messages.get())),
             Catch::Contains("aborted with code 1: barrier timed out"));
}

TEST_CASE("an abort is sent although nobody reads the output") {
  const Server server(GENERATE(as<std::string_view>{}, upmi_greeting, hydra_greeting));
  server.environment.set("UPMI_DEBUG", "1");
  int ends[2];
  REQUIRE(pipe(ends) == 0);
  const Descriptor unread(ends[0]);
  const Descriptor output(ends[1]);
  const Child rank([&] {
    const std::string more_than_a_pipe_holds(1 << 20, 'x');
    std::string buffer(2 << 20, '\0');
    if (std::freopen("/dev/null", "w", stdout) == nullptr) return;
    static_cast<void>(std::setvbuf(stdout, buffer.data(), _IOFBF, buffer.size()));
    static_cast<void>(std::fputs(more_than_a_pipe_holds.c_str(), stdout));
    dup2(STDOUT_FILENO, STDERR_FILENO);
    upmi::Client pmi;
    dup2(output.get(), STDOUT_FILENO);
    dup2(output.get(), STDERR_FILENO);
    pmi.abort(7, "the cause");
  });
  // As a launcher would, which ends a rank whose trace is stuck.
  server.await("cmd=abort exitcode=7");
  rank.kill();
}

TEST_CASE("UPMI_FAST_PATH=0 declines the offer") {
  const Server server(upmi_greeting);
  server.environment.set("UPMI_FAST_PATH", "0");
  upmi::Client pmi;
  server.say(plain_barrier);
  pmi.barrier();
  CHECK_THAT(server.heard(), Catch::Contains("pmi_subversion=1\ncmd=barrier_in\n"));
}

TEST_CASE("a request has no values while it is pending, and fails when the launcher goes") {
  Server server(hydra_greeting);
  upmi::Client pmi;
  const auto request = pmi.iallgather(1);
  const void* value = nullptr;
  CHECK(upmi_request_value(request.handle(), 0, &value, nullptr, nullptr) == UPMI_ESTATE);
  CHECK_FALSE(request.done());

  server.await("cmd=put");
  server.near.reset();
  check_failure(failure_of([&] { request.wait(); }), UPMI_ELAUNCHER, "allgather: the launcher");
  int done = 0;
  CHECK(upmi_request_test(request.handle(), &done, nullptr) == UPMI_ELAUNCHER);
  CHECK(done == 1);
  check_failure(failure_of([&] { pmi.ibarrier(); }), UPMI_ESTATE, "(allgather: the launcher");
}

TEST_CASE("a request keeps the timeout that it was started with") {
  const Server server(hydra_greeting);
  upmi::Client pmi;
  const upmi::Request patient = pmi.ibarrier();
  pmi.set_timeout(1ms);
  const upmi::Request hasty = pmi.ibarrier();
  pmi.set_timeout(upmi::no_timeout);
  server.say(plain_barrier);
  patient.wait();
  check_failure(failure_of([&] { hasty.wait(); }), UPMI_ETIMEDOUT, "timed out after 1 ms");
}

TEST_CASE("a request outlives its client, but traces nothing after upmi_destroy") {
  const Server server(hydra_greeting);
  std::atomic<int> lines = 0;
  const auto count_line = [](void* count, const char*) { ++*static_cast<decltype(&lines)>(count); };
  const upmi::Request request =
      upmi::Client({.trace = count_line, .trace_context = &lines}).ibarrier();
  const int lines_at_destroy = lines;
  server.say(plain_barrier);
  request.wait();
  CHECK(lines_at_destroy > 0);
  CHECK(lines == lines_at_destroy);
}
