// Ranks with several connections, and what their finalizes mean.
#include "server/engine/limits.hpp"
#include "t/engine/bench.hpp"
#include "t/support/catch.hpp"

using namespace upmi;
using namespace std::chrono_literals;
using Catch::Contains;
using engine::ConnectionId;
using test::Bench;

namespace {

constexpr std::string_view enter = "cmd=barrier_in\n";
constexpr std::string_view end_mpi = "cmd=finalize\n";
constexpr std::string_view end_bootstrap = "cmd=finalize upmi_runtime=1\n";

ConnectionId new_client(Bench& job, int rank) {
  const ConnectionId id = job.engine.connect(rank).value_or(ConnectionId(-1));
  REQUIRE(id.process == rank);
  job.send(id, wire::pmi1::init_request);
  return id;
}

}  // namespace

TEST_CASE("a client with its own connection meets one on PMI_FD") {
  Bench job(2);
  job.send(0, wire::pmi1::init_request);
  const ConnectionId client = new_client(job, 1);
  CHECK(job.send(0, enter).empty());
  CHECK_THAT(job.send(client, enter), Contains("barrier_out"));
  CHECK_THAT(job.replies(0), Contains("barrier_out"));
  CHECK(job.replies(1).empty());
}

TEST_CASE("sessions that overlap have barriers and keys of their own") {
  Bench job(2);
  job.init_all();
  const ConnectionId clients[] = {new_client(job, 0), new_client(job, 1)};
  job.send(0, "cmd=put key=k value=mpi\n");
  job.send(0, enter);
  job.send(clients[0], enter);
  CHECK_THAT(job.send(clients[1], enter), Contains("barrier_out"));
  CHECK(job.replies(0).empty());
  job.send(1, enter);
  CHECK_THAT(job.send(1, "cmd=get key=k\n"), Contains("value=mpi"));
  CHECK_THAT(job.send(clients[1], "cmd=get key=k\n"), !Contains("value=mpi"));
}

TEST_CASE("a client's finalize dooms its own barriers, and no others") {
  Bench job(2);
  job.init_all();
  const ConnectionId clients[] = {new_client(job, 0), new_client(job, 1)};
  job.send(0, enter);
  job.send(clients[1], end_bootstrap);
  CHECK(job.is_running(0));
  job.send(clients[0], enter);
  CHECK_FALSE(job.is_running(0));
}

TEST_CASE("a connection's number is used again, without the replies of its last owner") {
  Bench job(1);
  const ConnectionId first = new_client(job, 0);
  job.engine.receive(first, end_bootstrap);
  job.engine.hang_up(first);
  const ConnectionId second = job.engine.connect(0).value_or(ConnectionId(-1));
  REQUIRE(second.number == first.number);
  CHECK(job.replies(second).empty());
}

TEST_CASE("too many clients at once end the job") {
  Bench job(1);
  for (std::size_t count = 0; count < engine::limits::connections; ++count) new_client(job, 0);
  CHECK_FALSE(job.engine.connect(0));
  job.act();
  CHECK_THAT(job.text, Contains("more than 256 clients"));
}

TEST_CASE("a client beside MPI has to finalize by itself") {
  const bool mpi_finalizes = GENERATE(true, false);
  Bench job(2);
  job.init_all();
  for (const int rank : {0, 1}) {
    const ConnectionId client = new_client(job, rank);
    mpi_finalizes ? job.send(rank, end_mpi) : job.send(client, end_bootstrap);
  }
  job.exit(0);
  if (job.is_running(1)) job.exit(1);
  CHECK(job.status == 1);
}

TEST_CASE("a failure with a client still open ends the job, also after MPI_Finalize") {
  Bench job(2);
  job.init_all();
  new_client(job, 0);
  job.send(0, end_mpi);
  job.exit(0, {3, 0});
  CHECK(job.status == 3);
}

TEST_CASE("after a bootstrap, only a crash ends the job") {
  const auto [how, ends] = GENERATE(table<Exit, bool>(
      {{{0, SIGSEGV}, true}, {{139, 0}, true}, {{130, 0}, false}, {{3, 0}, false}}));
  Bench job(2);
  constexpr int inside_wrapper = 999;
  job.engine.receive(0, wire::pmi1::init_request, inside_wrapper);
  job.send(0, end_bootstrap);
  job.exit(0, how);
  CHECK(job.is_running(1) != ends);
  job.advance(1s);
  CHECK(job.notices.empty() == ends);
}

TEST_CASE("the exit timeout counts from the first failure") {
  Bench job(3, {.exit_timeout = 10s});
  job.init_all();
  for (const int rank : {0, 1, 2}) job.send(rank, end_mpi);
  job.advance(5s);
  job.exit(0, {3, 0});
  job.advance(14s);
  job.exit(1, {4, 0});
  CHECK(job.is_running(2));
  job.advance(15s);
  CHECK(job.status == 3);
}
