#include "server/pmix/wire.hpp"

#include <deque>

#include "t/pmix/packer.hpp"
#include "t/support/catch.hpp"

namespace upmi::test {
namespace {

using namespace std::chrono_literals;
using pmix::wire::Command;
using pmix::wire::Dialect;
using pmix::wire::Status;

// Runs the test once for each release whose messages differ.
struct EachDialect : Packer {
  static Dialect next() {
    return GENERATE(Dialect{{2, 1, 4}, false}, Dialect{{3, 2, 5}, false}, Dialect{{4, 2, 2}},
                    Dialect{{6, 1, 0}});
  }
  EachDialect() : Packer{next()} {}

  pmix::wire::Request read(std::string_view body) {
    auto request = pmix::wire::read_request(messages.emplace_back(with_header(body)), dialect);
    REQUIRE(request);
    return request.value_or(pmix::wire::Request{});
  }
  std::string passed_on(const pmix::wire::Request& request,
                        const pmix::wire::Changes& changes = {}) const {
    return pmix::wire::for_libpmix(request, dialect, changes);
  }
  bool lacks_card(std::string_view data) const {
    return pmix::wire::lacks_key(with_header(concat(one(int32(0)), data)), 1, "card", dialect);
  }

  std::deque<std::string> messages;  // Requests point into them.
};

TEST_CASE("a handshake gives the rank, the version and the dialect") {
  const std::string packing = GENERATE("v21", "v3", "v4", "v41");
  const std::string message = Greeting{"job@1", 3, "4.2.4rc1", packing}.message();
  const auto handshake = pmix::wire::read_handshake(message).value_or(pmix::wire::Handshake{});

  CHECK(pmix::wire::handshake_size(message) == message.size());
  CHECK(handshake.proc.nspace == "job@1");
  CHECK(handshake.proc.rank == 3);
  const Dialect dialect = handshake.dialect.value_or(Dialect{});
  CHECK(dialect.version == pmix::wire::Version{4, 2, 4});
  CHECK(dialect.squashed == packing.starts_with("v4"));
}

TEST_CASE("a tool's handshake is not read, and a strange packing gives no dialect") {
  CHECK_FALSE(pmix::wire::read_handshake(Greeting{.role = 3}.message()));
  for (const Greeting& strange : {Greeting{.packing = "v20"}, Greeting{.buffer_kind = 2}}) {
    const auto handshake = pmix::wire::read_handshake(strange.message());
    CHECK((handshake && !handshake->dialect));
  }
}

TEST_CASE("an abort gives its code and its message") {
  EachDialect in;
  const auto request = in.read(in.abort(-300, "why"));
  CHECK(request.command == Command::abort);
  CHECK(request.code == -300);
  CHECK(request.text == "why");
}

TEST_CASE("a request that is cut short before its attributes is malformed") {
  EachDialect in;
  const std::string body = in.command(3) + in.list({in.proc(0), in.proc(1)});
  for (std::size_t size = 1; size < body.size(); ++size) {
    CHECK_FALSE(pmix::wire::read_request(with_header(body.substr(0, size)), in.dialect));
  }
}

TEST_CASE("attributes are found behind values of other types") {
  EachDialect in;
  const Packer::List values = {
      in.type(0),
      in.type(4) + in.size(1 << 20),
      in.type(5) + in.type(14) + in.natural(4242, 4),
      in.type(8) + in.natural(300, 2),
      in.type(17) + in.string("2.500000"),
      in.type(18) + in.natural(1000, 8) + in.natural(1000, 8),
      in.type(22) + in.proc(7),
      in.type(32) + "\3",
      in.type(40) + in.natural(70000, 4),
      in.type(46) + in.string("PATH") + in.string("/bin") + ":",
      in.array(24, {in.timeout(1), in.attribute("inner", in.array(3, {in.string("a")}))}),
  };
  for (const std::string& value : values) {
    const auto request = in.read(in.fence(
        {in.attribute("own", value), in.timeout(5), in.attribute("pmix.collect", in.type(0))}));
    CHECK(request.timeout == Duration{5s});
    CHECK(request.collects);
  }
}

TEST_CASE("a value that cannot be read hides only the attributes after it") {
  EachDialect in;
  std::string nested = in.flag(true);
  for (int depth = 0; depth < 100; ++depth) nested = in.array(24, {in.attribute("k", nested)});
  for (const std::string& value : {in.type(499), nested}) {
    const auto request = in.read(in.fence(
        {in.timeout(5), in.attribute("own", value), in.attribute("pmix.collect", in.flag(true))}));
    CHECK(request.timeout == Duration{5s});
    CHECK_FALSE(request.collects);
  }
}

TEST_CASE("a value that looks like an attribute is only a value") {
  EachDialect in;
  const std::string decoys = in.timeout(9) + in.attribute("pmix.collect", in.flag(true));
  const auto request = in.read(in.fence({in.attribute("own", in.blob(decoys))}));
  CHECK_FALSE(request.timeout);
  CHECK_FALSE(request.collects);
  CHECK(in.passed_on(request) == request.message);
}

TEST_CASE("hiding a group's timeout leaves a name that ends like it alone") {
  EachDialect in;
  const auto construct = [&](std::string_view key) {
    return in.command(24) + in.one(in.string("my.pmix.timeout")) + in.list({in.proc(0)}) +
           in.list({in.attribute(key, in.integer(5))});
  };
  CHECK(in.passed_on(in.read(construct("pmix.timeout"))) == with_header(construct("upmi.timeout")));
}

TEST_CASE("a group's name and members are replaced, and a value that looks like them is not") {
  EachDialect in;
  const auto construct = [&](std::string_view name, const Packer::List& members,
                             std::string_view key) {
    return in.command(24) + in.one(in.string(name)) + in.list(members) +
           in.list({in.attribute("own", in.text("team")), in.attribute(key, in.integer(5))});
  };
  const std::string alias(200, 'x');
  const std::vector<pmix::wire::Proc> members(130, {"job", 70000});
  const auto request = in.read(construct("team", {in.proc(0)}, "pmix.timeout"));
  CHECK(in.passed_on(request, {alias, members}) ==
        with_header(construct(alias, Packer::List(130, in.proc(70000)), "upmi.timeout")));
}

TEST_CASE("a destruct lists its members only from libpmix 4.2.4 on") {
  EachDialect in;
  const std::string members =
      in.dialect.version >= pmix::wire::Version{4, 2, 4} ? in.list({in.proc(0)}) : "";
  const auto request =
      in.read(in.command(28) + in.one(in.string("team")) + members + in.list({in.timeout(5)}));
  CHECK(request.text == "team");
  CHECK(request.timeout == Duration{5s});
  const auto passed_on =
      in.passed_on(request, {.members = std::vector<pmix::wire::Proc>{{"job", 0}}});
  CHECK(passed_on.size() == request.message.size());
}

TEST_CASE("a get gives its owner and its whole key") {
  EachDialect in;
  // The last key ends like a packed key of its own.
  for (const std::string& key : Packer::List{"card", std::string(300, 'k'), "post\2\12card"}) {
    const auto request = in.read(in.get(7, key, {in.timeout(600)}));
    CHECK(request.procs.at(0).rank == 7);
    CHECK(request.text == key);
    CHECK(request.may_wait);
    CHECK(request.timeout == Duration{600s});
  }
}

TEST_CASE("a get does not wait if it says so, has no key, or is for a key of the launcher's") {
  EachDialect in;
  CHECK_FALSE(in.read(in.get(1, "card", {in.attribute("pmix.immediate", in.flag(true))})).may_wait);
  CHECK(in.read(in.get(1, "card", {in.attribute("pmix.immediate", in.flag(false))})).may_wait);
  CHECK_FALSE(in.read(in.get(1, "pmix.hname")).may_wait);
  const std::string keyless =
      in.command(4) + in.one(in.string("job")) + in.one(in.natural(1, 4)) + in.list({});
  CHECK_FALSE(in.read(keyless).may_wait);
}

TEST_CASE("a log gives its text, its stream, and whether repeats are dropped") {
  EachDialect in;
  const auto error = in.read(in.log({in.attribute("pmix.log.stderr", in.text("help"))},
                                    {in.attribute("pmix.log.agg", in.flag(true))}));
  CHECK((error.text == "help" && !error.to_stdout && error.once));
  const auto plain = in.read(in.log({in.attribute("pmix.log.stdout", in.text("hello"))}));
  CHECK((plain.text == "hello" && plain.to_stdout && !plain.once));
}

TEST_CASE("a commit gives the byte objects of all its scopes") {
  EachDialect in;
  const std::string second_scope =
      in.one("\2") + in.one("\1" + in.bytes(in.entry("c", in.blob("3"))));
  const auto request =
      in.read(in.commit(in.entry("a", in.text("1")) + in.entry("b", in.blob("2"))) + second_scope);
  CHECK((request.blobs == decltype(request.blobs){{"b", "2"}, {"c", "3"}}));
}

TEST_CASE("a reply has a key only if its owner has an entry with exactly that key") {
  EachDialect in;
  const std::string card = in.entry("card", in.text("x"));
  const std::string qualified =
      in.entry("pmix.qual.val", in.array(24, {in.attribute("card", in.text("x"))}));
  CHECK_FALSE(in.lacks_card(in.data_of(1, in.entry("other", in.integer(1)) + card)));
  CHECK_FALSE(in.lacks_card(in.data_of(pmix::wire::all_ranks, "unread") + in.data_of(1, card)));
  CHECK_FALSE(in.lacks_card(in.data_of(1, qualified)));

  CHECK(in.lacks_card(""));
  CHECK(in.lacks_card(in.data_of(1, in.entry("postcard", in.text("x")))));
  CHECK(in.lacks_card(in.data_of(1, in.entry("other", in.text("card")))));
  CHECK(in.lacks_card(in.data_of(1, in.entry("other", in.blob(card)))));
  CHECK(in.lacks_card(in.data_of(2, card)));
}

TEST_CASE("a reply that cannot be read to its end may have the key") {
  EachDialect in;
  CHECK_FALSE(in.lacks_card(in.data_of(1, in.entry("other", in.type(499)))));
}

TEST_CASE("the gate's own reply has the request's tag and a packed status") {
  EachDialect in;
  const std::string reply =
      pmix::wire::reply_to(with_header(in.fence(), 77), Status::timeout, in.dialect);
  CHECK(reply == with_header(in.one(in.int32(-24)), 77));
  CHECK(pmix::wire::status_of(reply, in.dialect) == Status::timeout);
}

}  // namespace
}  // namespace upmi::test
