// The engine's parts: codecs, store, tree, placement, rank sets and the report.
#include <numeric>

#include "libupmi/wire/mapping.hpp"
#include "libupmi/wire/pmi2.hpp"
#include "server/job/codec.hpp"
#include "server/job/report.hpp"
#include "t/engine/bench.hpp"
#include "t/support/catch.hpp"

using namespace upmi;
using namespace std::chrono_literals;
using Catch::Contains;

namespace {

std::string record(std::string_view key, std::string_view value) {
  std::string bytes;
  wire::fast::append_record(bytes, {key, value});
  return bytes;
}

std::vector<int> hosts_of(const Placement& placement) {
  std::vector<int> hosts(placement.size);
  for (int rank = 0; rank < placement.size; ++rank) hosts[rank] = placement.host_of(rank);
  return hosts;
}

}  // namespace

TEST_CASE("a request gets the same reply whole, byte by byte, and with a tail") {
  const auto [version, request, reply] = GENERATE(table<int, std::string, std::string>({
      {1, "cmd=get_appnum\n", "cmd=appnum rc=0 appnum=0\n"},
      {1, "cmd=get key=PMI_process_mapping\n", "cmd=get_result rc=0 value=(vector,(0,1,1))\n"},
      {1, "cmd=lookup_name service=a b\n", "cmd=lookup_result rc=1 msg=service_not_found\n"},
      {1, "mcmd=spawn\ntotspawns=1\nspawnssofar=1\nendcmd\n", "cmd=spawn_result rc=1\n"},
      {1, "cmd=upmi_barrier bytes=11\n" + record("k", "\n\n"),
       "cmd=upmi_barrier_out rc=0 keep=0 segments=2\n"},
      {2, "    14cmd=kvs-fence;", "28    cmd=kvs-fence-response;rc=0;"},
      {2, "22    cmd=job-getid;thrid=9;", "46    cmd=job-getid-response;thrid=9;rc=0;jobid=job;"},
  }));
  test::Bench job(1);
  job.init_all(version);
  SECTION("whole") { CHECK(job.send(0, request) == reply); }
  SECTION("byte by byte") {
    std::string early;
    for (const char& byte : std::string_view(request).substr(0, request.size() - 1)) {
      early += job.send(0, {&byte, 1});
    }
    CHECK(early.empty());
    CHECK(job.send(0, {&request.back(), 1}) == reply);
  }
  SECTION("with a tail") {
    CHECK(job.send(0, request + "cmd=fin") == reply);
    CHECK(job.send(0, "alize\n") == "cmd=finalize_ack rc=0\n");
  }
}

TEST_CASE("PMI-1 values keep their spaces and equals signs") {
  wire::Fields fields;
  REQUIRE(wire::pmi1::parse_line("cmd=put  key=a b value=segments=9 c ", fields));
  CHECK(fields.find("key") == "a b");
  CHECK(fields.find("value") == "segments=9 c ");
  CHECK_FALSE(wire::pmi1::parse_line("key=a", fields));
}

TEST_CASE("PMI-2 values keep their semicolons, escaped or not") {
  std::string body = GENERATE("cmd=kvs-put;value=a;;b;key=k;", "cmd=kvs-put;value=a;b;key=k;");
  wire::Fields fields;
  REQUIRE(wire::pmi2::parse_body(body, fields));
  CHECK(fields.find("value") == "a;b");
  CHECK(fields.find("key") == "k");
}

TEST_CASE("a put stays hidden until it is published, and a later one replaces it") {
  engine::Store store;
  for (const std::string_view value : {"first", "second"}) {
    store.stage({"k", "overwritten"});
    store.stage({"k", value});
    CHECK(store.find("k") != value);
    store.publish(store.take_staged());
    CHECK(store.find("k") == value);
  }
}

TEST_CASE("the store grows with neither repeated puts nor barriers") {
  sim::MemoryPlatform platform;
  engine::Store store;
  const std::string value(1000, 'v');
  for (int n = 0; n < 10'000; ++n) store.stage({"k", value});
  CHECK(store.take_staged().size() < 2'000'000);

  for (int n = 0; n < 1000; ++n) store.publish(record("k", value) + record(concat(n), ""));
  const auto whole = store.update_since(0, platform);
  std::size_t bytes = 0;
  for (const auto& segment : whole.segments) bytes += segment->bytes().size();
  CHECK(whole.segments.size() <= 10);
  CHECK(bytes < 50'000);
  CHECK(store.find("0") == "");
  CHECK(store.update_since(store.version(), platform).segments.empty());
}

TEST_CASE("the tree reaches every host once, by way of its parent") {
  const engine::TreeShape tree{GENERATE(1, 2, 17), GENERATE(1, 2, 16)};
  std::vector<int> seen;
  tree.walk(0, [&](int host) { seen.push_back(host); });
  std::vector<int> all(tree.hosts);
  std::iota(all.begin(), all.end(), 0);
  CHECK(seen == all);
  for (int host = 1; host < tree.hosts; ++host) {
    CHECK(tree.next_hop(tree.parent_of(host), host) == host);
    CHECK(tree.next_hop(host, 0) == -1);
  }
}

TEST_CASE("ranks are placed by slots, and the mapping says the same") {
  using Numbers = std::vector<int>;
  const auto [slots, layout, hosts] = GENERATE(table<Numbers, Layout, Numbers>({
      {{0, 0, 0}, {}, {0, 0, 1, 1, 2}},
      {{0, 0, 0}, {}, {0, 1}},
      {{2, 1}, {}, {0, 0, 1, 0, 0, 1, 0}},
      {{0, 0}, {3, MapBy::block}, {0, 0, 0, 1}},
      {{0, 0}, {0, MapBy::node}, {0, 1, 0, 1, 0}},
      {{3, 1}, {0, MapBy::node}, {0, 1, 0, 0}},
  }));
  const Placement placement = place(static_cast<int>(hosts.size()), slots, layout);
  CHECK(hosts_of(placement) == hosts);
  CHECK(wire::parse_mapping(placement.mapping().value(), placement.size) == hosts);
  for (int host = 0; host < std::ssize(slots); ++host) {
    CHECK(placement.count_on(host) == std::count(hosts.begin(), hosts.end(), host));
    for (const int rank : placement.ranks_on(host)) CHECK(hosts[rank] == host);
  }
}

TEST_CASE("rank sets join into ranges, and a scattered one is cut short") {
  RankSet ranks;
  for (const int rank : {5, 1, 0, 7, 6, 6, 3}) ranks.add(rank);
  CHECK(ranks.describe() == "ranks 0-1,3,5-7");
  CHECK(ranks.size() == 6);
  CHECK_FALSE(ranks.contains(2));

  RankSet evens;
  for (int rank = 0; rank < 2000; rank += 2) evens.add(rank);
  CHECK_THAT(evens.describe(), Catch::EndsWith("62,... (1000 in all)"));
  ranks.add(evens);
  CHECK_THAT(ranks.describe(), Catch::StartsWith("ranks 0-8,10,"));
}

TEST_CASE("the report keeps a rank's text as text, and lists ranks that were never heard of") {
  const Verdict verdict{
      .cause = {CauseKind::aborted, 7, "say \"\\\n\xff", "node", RankId{0, 1}},
      .ranks = {{.id = {0, 1}, .host = "node", .pid = 42, .exit = Exit{0, 9}, .init_at = 1500us}}};
  const std::string report = format_report(test::job_of(2), verdict);
  CHECK_THAT(report, Contains(R"("status": 7, "cause": "abort", "rank": 1,)"));
  CHECK_THAT(report, Contains(R"("message": "say \u0022\u005c\u000a\ufffd")"));
  CHECK_THAT(report, Contains(R"({"rank": 0, "group": 0, "host": null, "pid": null,)"));
  CHECK_THAT(report, Contains(R"("pid": 42, "status": 137, "signal": 9,)"));
  CHECK_THAT(report, Contains(R"("spawn": null, "init": 0.001500,)"));
}

TEST_CASE("the codec carries every member of a plain struct") {
  struct Plain {
    int number = 0;
    std::optional<std::string> text;
  };
  const Plain copy = decode<Plain>(encode(Plain{7, "seven"})).value();
  CHECK(copy.number == 7);
  CHECK(copy.text == "seven");
}

// A member that Job::fields() leaves out would work on one host, and be lost on the others.
TEST_CASE("all of a job travels, except the root's three lists of hosts") {
  STATIC_REQUIRE(std::tuple_size_v<decltype(Job().fields())> + 3 == count_members<Job>());
}
