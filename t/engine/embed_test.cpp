// The C face of the engine.
#include <sys/wait.h>
#include <upmi/server.h>

#include <csignal>
#include <string>
#include <vector>

#include "t/support/catch.hpp"

using Catch::Contains;

namespace {

struct Launcher {
  Launcher() {
    options.ranks = 2;
    options.host_name = "node";
    options.context = this;
    options.reply = [](void* self, int, const void* bytes, size_t size) {
      static_cast<Launcher*>(self)->replies.append(static_cast<const char*>(bytes), size);
    };
    // It reports the exit from inside the callback.
    options.kill = [](void* self, int rank) {
      static_cast<Launcher*>(self)->exit(rank, W_EXITCODE(0, SIGKILL));
    };
    options.verdict = [](void* self, const upmi_verdict* verdict) {
      static_cast<Launcher*>(self)->verdicts.push_back(*verdict);
      static_cast<Launcher*>(self)->text = verdict->text;
    };
  }
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  ~Launcher() { upmi_server_destroy(server); }

  upmi_status create() { return upmi_server_create(&options, &server, &error); }
  upmi_status exit(int rank, int how) { return upmi_server_exited(server, rank, how, &error); }
  upmi_status advance(int64_t now) { return upmi_server_advance(server, now, &error); }
  upmi_status send(int rank, std::string_view bytes) {
    return upmi_server_received(server, rank, bytes.data(), bytes.size(), &error);
  }

  void start() {
    REQUIRE(create() == UPMI_OK);
    advance(5000);
    for (const int rank : {0, 1}) {
      REQUIRE(upmi_server_started(server, rank, 100, &error) == UPMI_OK);
      send(rank, "cmd=init pmi_version=1\n");
    }
  }

  upmi_server_options options = UPMI_SERVER_OPTIONS_INIT;
  upmi_server* server = nullptr;
  upmi_error error{};
  std::string replies;
  std::vector<upmi_verdict> verdicts;
  std::string text;
};

}  // namespace

TEST_CASE_METHOD(Launcher, "what one wait has brought counts toward the blame") {
  start();
  CHECK(upmi_server_timeout(server) == -1);
  send(0, "cmd=abort exitcode=99\n");
  CHECK(upmi_server_timeout(server) == 0);
  exit(1, W_EXITCODE(3, 0));
  advance(5000);
  REQUIRE(verdicts.size() == 1);
  CHECK(verdicts[0].cause == UPMI_CAUSE_FAILED);
  CHECK(verdicts[0].rank == 1);
  CHECK(verdicts[0].status == 3);
  CHECK_THAT(text, Contains("also: rank 0 on node aborted with code 99\n"));
}

TEST_CASE_METHOD(Launcher, "an embedded server keeps time by the launcher's clock") {
  options.barrier_timeout_ms = 300;
  start();
  send(0, "cmd=barrier_in\n");
  advance(5100);
  CHECK(upmi_server_timeout(server) == 200);
  advance(5300);
  advance(5300);
  CHECK(verdicts.at(0).cause == UPMI_CAUSE_TIMEOUT);
  CHECK_THAT(text, Contains("rank 1 had not arrived"));
}

TEST_CASE_METHOD(Launcher, "a launcher may end a job that it could not start") {
  REQUIRE(create() == UPMI_OK);
  upmi_server_end(server, 127, "no such\nprogram", &error);
  advance(0);
  CHECK(verdicts.at(0).status == 127);
  CHECK(verdicts.at(0).cause == UPMI_CAUSE_LAUNCHER);
  CHECK(text == "no such\\nprogram\n");
  CHECK(upmi_server_started(server, 0, 100, &error) == UPMI_ESTATE);
}

TEST_CASE_METHOD(Launcher, "an embedded server refuses a spawn, and goes on") {
  start();
  send(0, "mcmd=spawn\nnprocs=1\nexecname=a\ntotspawns=1\nspawnssofar=1\nendcmd\n");
  CHECK_THAT(replies, Catch::EndsWith("cmd=spawn_result rc=1\n"));
  for (const int rank : {0, 1}) {
    send(rank, "cmd=finalize\n");
    exit(rank, 0);
  }
  CHECK(verdicts.at(0).cause == UPMI_CAUSE_NONE);
}

TEST_CASE_METHOD(Launcher, "a call that does not fit is an error, and changes nothing") {
  start();
  CHECK(send(2, "") == UPMI_EINVAL);
  CHECK(upmi_server_received(server, 0, nullptr, 1, nullptr) == UPMI_EINVAL);
  CHECK(upmi_server_closed(nullptr, 0, &error) == UPMI_EINVAL);
  CHECK(upmi_server_started(server, 0, 100, &error) == UPMI_ESTATE);
  CHECK(exit(0, W_STOPCODE(SIGSTOP)) == UPMI_EINVAL);
  CHECK(send(0, "cmd=finalize\n") == UPMI_OK);
  CHECK(exit(0, 0) == UPMI_OK);
  CHECK(exit(0, 0) == UPMI_ESTATE);
  CHECK_THAT(error.text, Contains("rank 0 has exited"));
  CHECK(verdicts.empty());
}

TEST_CASE("jobs get different names, since MPI libraries name shared memory after them") {
  Launcher jobs[2];
  for (Launcher& job : jobs) job.start();
  CHECK_THAT(jobs[0].replies, Contains("kvsname="));
  CHECK(jobs[0].replies != jobs[1].replies);
}

TEST_CASE_METHOD(Launcher, "bad options are refused") {
  SECTION("no size") { options.size = 0; }
  SECTION("no ranks") { options.ranks = 0; }
  SECTION("no way to kill") { options.kill = nullptr; }
  SECTION("a name that would break a reply") { options.job_name = "a\nb"; }
  CHECK(create() == UPMI_EINVAL);
  CHECK(server == nullptr);
}

TEST_CASE_METHOD(Launcher, "options from a newer header work unless a new one is set") {
  struct {
    upmi_server_options known;
    int64_t added;
  } newer{options, GENERATE(0, 1)};
  newer.known.size = sizeof newer;
  CHECK(upmi_server_create(&newer.known, &server, &error) == (newer.added ? UPMI_EINVAL : UPMI_OK));
}
