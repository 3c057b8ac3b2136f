// A supervisor on a real loop, with shell scripts as its ranks.
#include "server/supervisor/supervisor.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "libupmi/base/text.hpp"
#include "server/io/signals.hpp"
#include "server/job/layout.hpp"
#include "server/process/children.hpp"
#include "server/process/proc.hpp"
#include "t/support/catch.hpp"

namespace upmi::supervisor {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

struct MemorySink : output::Sink {
  void write(output::Stream /*stream*/, output::Author /*author*/,
             std::string_view bytes) override {
    output += bytes;
  }
  bool full(output::Stream /*stream*/) const override { return is_full; }
  void say(std::string_view text) override { append(notices, text, '\n'); }

  std::string output;
  std::string notices;
  bool is_full = false;
};

// Whoever opens or runs the file waits in the kernel, as on a file system that hangs.
class Lease {
 public:
  explicit Lease(const fs::path& path)
      : file_(check(open(path.c_str(), O_RDONLY | O_CLOEXEC), "open the file")) {
    fcntl(file_.get(), F_SETSIG, SIGWINCH);  // SIGIO would be fatal.
    check(fcntl(file_.get(), F_SETLEASE, F_WRLCK), "take a lease");
  }

  bool holds_someone_up() const { return fcntl(file_.get(), F_GETLEASE) != F_WRLCK; }
  void end() { fcntl(file_.get(), F_SETLEASE, F_UNLCK); }

 private:
  Descriptor file_;
};

std::size_t count_entries(const char* folder) { return numbered_entries(folder).size(); }

std::size_t occurrences(std::string_view text, std::string_view word) {
  std::size_t count = 0;
  for (std::size_t at = 0; (at = text.find(word, at)) != std::string_view::npos; ++at) ++count;
  return count;
}

// One host, which runs one job after another.
class Host {
 public:
  Host() {
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    std::string name = fs::temp_directory_path() / "upmi-test.XXXXXX";
    REQUIRE(mkdtemp(name.data()) != nullptr);
    folder = name;
  }
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;
  ~Host() {
    supervisor.reset();
    process::kill_descendants();
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  }

  Program program(int count, std::vector<std::string> argv) const {
    return {.count = count, .argv = std::move(argv), .directory = folder, .wants_terminal = false};
  }
  Program script(int count, const std::string& text) const {
    return program(count, {"sh", "-c", text});
  }

  void start(JobSpec spec) {
    supervisor.reset();
    sink = {};
    verdict.reset();
    spec.pmi = PmiOffer::pmi;
    spec.stdin_rank.reset();
    const Room room[] = {{}};
    Placed placed = place_ranks(spec, room);
    job_ = {.spec = std::move(spec), .placement = placed.placement, .name = fresh_job_name()};
    job_.slots = placed.slots;
    job_.machine_names = {"here"};
    supervisor.emplace(
        loop_, job_, Supervisor::Setup{.host_name = "here"}, sink,
        Supervisor::Hooks{.conclude = [this](Verdict end) { verdict = std::move(end); }});
  }

  // Runs the loop until `done`, which need not depend on the loop's own events.
  void await(const std::function<bool()>& done) {
    const Duration limit = io::monotonic_now() + 40s;  // A lease ends by itself after 45 s.
    io::Timer tick(loop_, [] {});
    bool is_done = false;
    loop_.run_until([&] {
      tick.start(5ms);
      is_done = is_done || done();
      return is_done || io::monotonic_now() > limit;
    });
    INFO(sink.output << sink.notices);
    REQUIRE(is_done);
  }
  void await_output(std::string_view word, std::size_t count = 1) {
    await([&] { return occurrences(sink.output, word) >= count; });
  }

  Cause finish() {
    await([&] { return verdict && supervisor.value().output_passed_on(); });
    CHECK(process::list_children().empty());
    return verdict.value().cause;
  }
  Cause run(JobSpec spec) {
    start(std::move(spec));
    return finish();
  }

  fs::path folder;
  MemorySink sink;
  std::optional<Verdict> verdict;

 private:
  io::Loop loop_;
  Job job_;
  io::Signals signals_{loop_,
                       {.signalled = [](int signal, SignalRoute) { _exit(128 + signal); },
                        .child_exited =
                            [this] {
                              if (supervisor) supervisor->reap();
                            },
                        .front_lost = [] {},
                        .manages_job = [](int) { return false; }}};

 public:
  std::optional<Supervisor> supervisor;
};

// A script whose interpreter can be leased. The start then blocks inside exec, in the child.
fs::path script_with_own_shell(const fs::path& folder) {
  fs::copy_file("/bin/sh", folder / "sh");
  fs::path path = folder / "script";
  std::ofstream(path) << "#!" << (folder / "sh").string() << "\necho late\n";
  fs::permissions(path, fs::perms::owner_all);
  return path;
}

// Short sleeps let the shell run its trap soon, whichever process the signal goes to.
constexpr std::string_view idle = "while :; do sleep 0.05; done";

TEST_CASE("a job succeeds, with the output of every rank") {
  Host host;
  const int ranks = GENERATE(1, 40);
  CHECK(host.run({.programs = {host.script(ranks, "echo hello")}}).status == 0);
  CHECK(occurrences(host.sink.output, "hello\n") == static_cast<std::size_t>(ranks));
  CHECK(host.sink.notices.empty());
}

TEST_CASE("a failure ends the other ranks and what they have started") {
  Host host;
  const Cause cause = host.run(
      {.programs = {host.script(1, "setsid sleep 600 >/dev/null 2>&1 & : >up; exec sleep 600"),
                    host.script(1, "until [ -e up ]; do sleep 0.01; done; exit 3")}});
  CHECK(cause.status == 3);
  CHECK(cause.rank == RankId{0, 1});
}

TEST_CASE("a program that cannot be run fails the start, and no rank takes the blame") {
  Host host;
  const fs::path script = script_with_own_shell(host.folder);
  fs::remove(host.folder / "sh");
  const Cause cause = host.run({.programs = {host.program(20, {script})}});
  CHECK(cause.kind == CauseKind::not_started);
  CHECK(cause.status == not_found_status);
}

TEST_CASE("under --grace a survivor gets SIGTERM once, and may save its work") {
  Host host;
  const std::string survivor = concat("trap 'echo saved; exit' TERM; : >up; ", idle);
  const Cause cause =
      host.run({.programs = {host.script(1, survivor),
                             host.script(1, "until [ -e up ]; do sleep 0.01; done; exit 3")},
                .rules = {.grace = 10min}});
  CHECK(cause.status == 3);
  CHECK(occurrences(host.sink.output, "saved") == 1);
}

TEST_CASE("a signal reaches the ranks, and their answer is the status") {
  Host host;
  host.start({.programs = {host.script(2, concat("trap 'exit 9' TERM; echo up; ", idle))}});
  host.await_output("up", 2);
  host.supervisor.value().signalled(SIGTERM, SignalRoute::front);
  const Cause cause = host.finish();
  CHECK(cause.kind == CauseKind::interrupted);
  CHECK(cause.status == 9);
}

TEST_CASE("a start that is stuck") {
  Host host;
  const fs::path script = script_with_own_shell(host.folder);
  Lease lease(host.folder / GENERATE("script", "sh"));
  host.start({.programs = {host.program(2, {script})}, .rules = {.notice_after = 50ms}});
  host.await([&] { return lease.holds_someone_up(); });

  SECTION("is explained once, and goes on when the file system does") {
    host.await([&] { return !host.sink.notices.empty(); });
    lease.end();
    CHECK(host.finish().status == 0);
    CHECK(host.sink.output == "late\nlate\n");
    CHECK(occurrences(host.sink.notices, "still starting rank 0 on here") == 1);
  }
  SECTION("obeys a signal, and starts nothing afterwards") {
    const std::size_t threads = count_entries("self/task");
    host.supervisor.value().signalled(SIGTERM, SignalRoute::front);
    CHECK(host.finish().status == 143);
    host.supervisor.reset();
    lease.end();
    host.await([&] { return count_entries("self/task") < threads; });
    CHECK(process::list_children().empty());
  }
}

TEST_CASE("a rank that has started is served while the next one is stuck") {
  Host host;
  const fs::path script = script_with_own_shell(host.folder);
  const Lease lease(host.folder / "sh");
  host.start({.programs = {host.script(1, "echo up; until [ -e go ]; do sleep 0.01; done; exit 3"),
                           host.program(1, {script})}});
  host.await_output("up");
  host.await([&] { return lease.holds_someone_up(); });
  std::ofstream(host.folder / "go").close();
  CHECK(host.finish().status == 3);
}

TEST_CASE("the user is told once when notices are dropped") {
  Host host;
  host.start({.programs = {host.script(1, "true")}});
  host.sink.is_full = true;
  for (int i = 0; i < 8; ++i) {
    host.supervisor.value().tell([&](engine::Engine& engine) {
      engine.remark({concat(i), std::string(std::size_t{1} << 20, 'x')});
    });
  }
  CHECK(host.sink.notices.size() < std::size_t{5} << 20);
  CHECK(occurrences(host.sink.notices, "further ones are dropped") == 1);
}

TEST_CASE("run follows run on one loop, and leaves nothing behind") {
  Host host;
  const auto run_and_destroy = [&](int status) {
    JobSpec spec{.programs = {host.script(20, concat("echo hello; exit ", status))}};
    spec.output.out_file = host.folder / "out.%r";
    CHECK(host.run(spec).status == status);
    host.supervisor.reset();
  };
  const int policy = sched_getscheduler(0);
  // Libraries and sanitizers open descriptors and start threads of their own on first use.
  run_and_destroy(0);
  const std::size_t descriptors = count_entries("self/fd");
  const std::size_t threads = count_entries("self/task");

  for (const int status : {3, 0, 3, 0}) run_and_destroy(status);

  CHECK(read_file(host.folder / "out.19") == "hello\n");
  CHECK(count_entries("self/fd") <= descriptors);
  // A thread that has been joined may stay in /proc for a moment.
  host.await([&] { return count_entries("self/task") <= threads; });
  CHECK(sched_getscheduler(0) == policy);
}

}  // namespace
}  // namespace upmi::supervisor
