// The gate with a real engine and the real upmi-pmix-server. This process plays all the ranks.
#include "server/pmix/gate.hpp"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <functional>

#include "libupmi/wire/fast.hpp"
#include "server/pmix/scratch.hpp"
#include "server/process/children.hpp"
#include "server/process/proc.hpp"
#include "t/pmix/packer.hpp"
#include "t/sim/memory_platform.hpp"
#include "t/support/catch.hpp"

namespace upmi::test {
namespace {

const Packer pack;

// A job of two ranks on one host, with as much of a supervisor as the gate needs.
class GateBench final : pmix::Owner {
  sim::MemoryPlatform platform_;
  io::Loop loop_;
  pmix::Scratch scratch_;
  Job job_{.spec = {.programs = {{.count = 2, .argv = {"rank"}}}, .pmi = PmiOffer::pmix},
           .placement = Placement::on_one_host(2),
           .name = "job",
           .host_names = {"node"}};

 public:
  GateBench() {
    for (const int rank : {0, 1}) engine.started(rank, getpid());
  }

  void run_until(const std::function<bool()>& done) {
    const Duration limit = io::monotonic_now() + std::chrono::seconds{60};
    while (!done()) {
      if (io::monotonic_now() > limit) FAIL("timed out; upmi said: " << said);
      usleep(500);
      uv_run(loop_.get(), UV_RUN_NOWAIT);
      process::reap_children([&](int pid, const Exit& exit) { gate.exited(pid, exit); });
      obey_engine();
    }
  }

  std::string verdict() {
    run_until([&] { return !verdict_.empty(); });
    return verdict_;
  }

  engine::Engine engine{job_, {.host_name = "node", .platform = &platform_}};
  std::string said;
  std::string printed;
  std::vector<engine::Release> releases;  // A test passes these to the gate itself.
  int status = 0;
  pmix::Gate gate{{loop_, job_, engine, *this, scratch_.path(), [this] { gate.serve(); }}};

 private:
  std::vector<std::vector<int>> cpus_of(int /*nspace*/) const override { return {}; }
  bool is_oversubscribed() const override { return false; }
  bool can_serve(const std::string& /*library*/) const override { return false; }
  void clean(process::Environment& /*variables*/) const override {}
  void print(const RankId& rank, bool /*to_stdout*/, std::string_view text) override {
    append(printed, rank.rank, ": ", text, '\n');
  }
  void say(std::string_view text) override { append(said, text, '\n'); }

  void obey_engine() {
    const Overloaded obey{
        [&](const engine::Collect& each) { gate.collect(each.barrier); },
        [&](const engine::ReleasePmix& each) { releases.push_back(each.release); },
        [&](const engine::AnswerPmix& each) { gate.answer(each.answer); },
        [&](const engine::Notice& notice) { say(notice.text); },
        [&](const engine::Inspect&) { engine.ending().inspected(); },
        [&](const engine::Kill&) {
          for (const int rank : {0, 1}) {
            if (engine.process(rank).running()) engine.exited(rank, {0, SIGKILL});
          }
        },
        [&](const engine::CleanUp&) { engine.ending().cleaned_up(); },
        [&](const engine::Conclude& end) {
          status = end.verdict.cause.status;
          for (const std::string& line : describe(end.verdict)) append(verdict_, line, '\n');
        },
        [](const auto&) {},
    };
    while (const auto action = engine.next()) std::visit(obey, *action);
  }

  std::string verdict_;
};

// The program's end of a connection.
class PmixClient {
 public:
  explicit PmixClient(GateBench& bench)
      : bench_(bench), socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    const auto port = static_cast<std::uint16_t>(bench.gate.address().port);
    const sockaddr_in gate{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    REQUIRE(connect(socket_.get(), reinterpret_cast<const sockaddr*>(&gate), sizeof gate) == 0);
  }
  PmixClient(GateBench& bench, const Greeting& greeting) : PmixClient(bench) {
    write(greeting.message());
    REQUIRE(take(pmix::wire::welcome_size).starts_with(full_width(0, 4)));
  }

  void write(std::string_view bytes) {
    REQUIRE(::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes));
  }
  // Returns the request's tag.
  std::uint32_t send(std::string_view body) {
    write(with_header(body, ++last_tag_));
    return last_tag_;
  }
  // The next message must be a success with that tag.
  std::string await_reply(std::uint32_t tag) {
    std::string reply = take(pmix::wire::header_size);
    reply += take(pmix::wire::message_size(reply) - reply.size());
    REQUIRE(pmix::wire::tag_of(reply) == tag);
    REQUIRE(pmix::wire::status_of(reply, pack.dialect) == pmix::wire::Status::success);
    return reply;
  }
  std::string call(std::string_view body) { return await_reply(send(body)); }
  // The gate answers a log at once. So this proves that it has read every earlier request, and has
  // answered none.
  void expect_no_reply() {
    call(pack.log({pack.attribute("pmix.log.stderr", pack.text("probe"))}));
  }
  void await_hang_up() {
    bench_.run_until([&] { return !receive(); });
  }

 private:
  // Returns whether the connection is still open.
  bool receive() {
    char block[4096];
    const ssize_t size = recv(socket_.get(), block, sizeof block, MSG_DONTWAIT);
    if (size > 0) received_.append(block, size);
    return size > 0 || (size < 0 && errno == EAGAIN);
  }
  std::string take(std::size_t size) {
    bench_.run_until([&] { return !receive() || received_.size() >= size; });
    REQUIRE(received_.size() >= size);
    std::string taken = received_.substr(0, size);
    received_.erase(0, size);
    return taken;
  }

  GateBench& bench_;
  Descriptor socket_;
  std::string received_;
  std::uint32_t last_tag_ = 100;  // libpmix reserves the lower ones.
};

bool is_in_session(const GateBench& bench, int rank) {
  return bench.engine.process(rank).on(Protocol::pmix).open();
}

TEST_CASE("a rank's session lasts from its handshake to its finalize") {
  GateBench bench;
  CHECK(process::list_children().empty());

  PmixClient rank(bench, {.rank = 1});
  CHECK(process::list_children().size() == 1);
  CHECK((is_in_session(bench, 1) && !is_in_session(bench, 0)));

  rank.call(pack.finalize());
  CHECK(bench.engine.process(1).finalized());
}

TEST_CASE("a helper that connects under a rank's name is refused, and the rank goes on") {
  GateBench bench;
  PmixClient rank(bench, {});

  PmixClient helper(bench, {});
  helper.send(pack.abort(7, "not mine"));
  helper.await_hang_up();

  CHECK_THAT(bench.said, Catch::Contains("rank 0 on node"));
  rank.call(pack.finalize());
  CHECK(bench.engine.process(0).finalized());
}

TEST_CASE("a stranger's bad message costs only its own connection") {
  const std::string bytes =
      GENERATE(std::string(64, '\xff'), std::string(64, '\0'),
               Greeting{.nspace = "another job"}.message() + with_header(pack.abort(7, "")),
               Greeting{.rank = 2}.message() + with_header(pack.abort(7, "")));
  GateBench bench;
  PmixClient rank(bench, {});

  PmixClient stranger(bench);
  stranger.write(bytes);
  stranger.await_hang_up();

  rank.call(pack.finalize());
  CHECK(bench.engine.process(0).finalized());
  CHECK(bench.engine.ending().phase() == engine::HostPhase::running);
}

TEST_CASE("a rank's bad message ends the job and names the rank") {
  GateBench bench;
  PmixClient rank(bench, {.rank = 1});
  rank.send(pack.command(3) + "\xff");
  CHECK_THAT(bench.verdict(), Catch::Contains("rank 1") && Catch::Contains("not a PMIx request"));
}

TEST_CASE("a fence is held until the engine releases it") {
  GateBench bench;
  PmixClient first(bench, {.rank = 0});
  PmixClient second(bench, {.rank = 1});

  const std::uint32_t firsts = first.send(pack.fence());
  first.expect_no_reply();
  CHECK(bench.releases.empty());

  const std::uint32_t seconds = second.send(pack.fence());
  bench.run_until([&] { return !bench.releases.empty(); });
  first.expect_no_reply();
  second.expect_no_reply();

  bench.gate.release(bench.releases.front());
  first.await_reply(firsts);
  second.await_reply(seconds);
}

TEST_CASE("a get is held until its owner commits") {
  GateBench bench;
  PmixClient reader(bench, {.rank = 0});
  PmixClient owner(bench, {.rank = 1});

  const std::uint32_t get = reader.send(pack.get(1, "postcard", {pack.timeout(600)}));
  reader.expect_no_reply();
  CHECK(bench.engine.process(0).waits.size() == 1);

  owner.call(pack.commit(pack.entry("postcard", pack.text("greetings"))));
  const std::string reply = reader.await_reply(get);
  CHECK_THAT(reply, Catch::Contains("greetings"));
  CHECK(pmix::wire::lacks_key(reply, 1, "card", pack.dialect));
}

TEST_CASE("an abort becomes the verdict, after the rank's last words") {
  GateBench bench;
  PmixClient rank(bench, {.rank = 1});

  rank.send(pack.log({pack.attribute("pmix.log.stderr", pack.text("last words"))}));
  rank.send(pack.abort(7, "no input file"));

  CHECK_THAT(bench.verdict(), Catch::Contains("rank 1") && Catch::Contains("no input file"));
  CHECK(bench.status == 7);
  CHECK(bench.printed == "1: last words\n");
}

TEST_CASE("libupmi and brokers are known by their keys, and not by text that looks like those") {
  const auto libupmi_puts = [](std::string_view key, std::string_view value) {
    std::string part = ".";
    wire::fast::append_record(part, {key, value});
    return pack.commit(pack.entry("upmi1.1.0", pack.blob(part)));
  };
  GateBench bench;
  PmixClient client(bench, {});
  const engine::Process& rank = bench.engine.process(0);

  client.call(pack.commit(pack.entry("path", pack.text("/opt/upmi1.0/upmi-own-verdict"))));
  CHECK((!rank.in_runtime && !rank.gives_own_verdict));

  client.call(libupmi_puts(concat("not-", own_verdict_key), own_verdict_key));
  CHECK((rank.in_runtime && !rank.gives_own_verdict));

  client.call(libupmi_puts(own_verdict_key, "1"));
  CHECK((!rank.in_runtime && rank.gives_own_verdict));
}

TEST_CASE("a server that hangs up on a rank ends the job") {
  GateBench bench;
  PmixClient rank(bench);
  rank.write(Greeting{.security = "unheard-of"}.message());
  CHECK_THAT(bench.verdict(), Catch::Contains("hung up on rank 0"));
}

TEST_CASE("a server that dies is reported as dead, and not as having hung up") {
  GateBench bench;
  const PmixClient rank(bench, {});
  kill(process::list_children().at(0), SIGKILL);
  CHECK_THAT(bench.verdict(), Catch::Contains("libpmix's server died of signal 9"));
}

TEST_CASE("a new generation retires all idle servers but two, and none that is in use") {
  GateBench bench;
  PmixClient rank(bench, {});
  for (std::uint32_t generation = 1; generation <= 5; ++generation) {
    bench.gate.start_early(generation, [] { return std::nullopt; });
  }
  bench.run_until([] { return process::list_children().size() == 4; });

  rank.call(pack.finalize());
  CHECK(bench.engine.ending().phase() == engine::HostPhase::running);
}

TEST_CASE("stopping does not wait for a server that hangs") {
  GateBench bench;
  const PmixClient rank(bench, {});
  const int server = process::list_children().at(0);
  kill(server, SIGSTOP);

  bench.gate.begin_stop();
  CHECK(bench.gate.is_stopping());
  CHECK(bench.gate.has_started(server));

  bench.run_until([&] { return !bench.gate.is_stopping() && !bench.gate.has_started(server); });
  CHECK(process::list_children().empty());
  CHECK(bench.engine.ending().phase() == engine::HostPhase::running);
}

TEST_CASE("a gate that is destroyed in the middle of a run leaves nothing") {
  const auto run = [] {
    GateBench bench;
    PmixClient rank(bench, {});
    rank.send(pack.fence());
    rank.expect_no_reply();
  };
  run();  // libuv keeps a pipe from its first loop on.
  const std::size_t descriptors = numbered_entries("self/fd").size();
  run();
  CHECK(numbered_entries("self/fd").size() == descriptors);
  CHECK(process::list_children().empty());
}

}  // namespace
}  // namespace upmi::test
