#include <string>
#include <vector>

#include "libupmi/base/text.hpp"
#include "server/hosts/host_list.hpp"
#include "server/hosts/shell.hpp"
#include "server/hosts/slurm.hpp"
#include "t/support/catch.hpp"

using namespace upmi;
using Catch::Contains;
using Words = std::vector<std::string>;

namespace {

std::string describe(const HostList& list) {
  std::string text;
  for (const Host& host : list.hosts()) append(text, ' ', host.name, '*', host.slots);
  return std::string{trim(text)};
}

std::string from_list(std::string_view text) {
  HostList list;
  list.add_list(text, "--hosts");
  return describe(list);
}

std::string from_file(std::string_view text) {
  HostList list;
  list.add_file_text(text, "nodes");
  return describe(list);
}

}  // namespace

TEST_CASE("a host list takes names, slots and ranges") {
  CHECK(from_list("a,b:4,node[08-10]") == "a*0 b*4 node08*0 node09*0 node10*0");
  CHECK(from_list("n[9-10,3]:2") == "n9*2 n10*2 n3*2");
  CHECK(from_list("r[1-2]n[0-1]-ib") == "r1n0-ib*0 r1n1-ib*0 r2n0-ib*0 r2n1-ib*0");
  CHECK(from_list("a, b:2 ,") == "a*0 b*2");
  CHECK(from_list("n[4294967295]") == "n4294967295*0");
}

TEST_CASE("a host may be an address, or carry a user") {
  CHECK(from_list("192.0.2.1:2,me@a") == "192.0.2.1*2 me@a*0");
  CHECK(from_list("2001:db8::1,[2001:db8::2]:3,[fe80::1%ib0]") ==
        "2001:db8::1*0 2001:db8::2*3 fe80::1%ib0*0");
}

TEST_CASE("repeats add up, in the order of first mention") {
  CHECK(from_list("b,a:2,b,a,a:3") == "b*2 a*6");
  CHECK(from_file("a\nb\na\na\n") == "a*3 b*0");
}

TEST_CASE("names are never shortened") {
  CHECK(from_list("a.x.example,a.y.example,a") == "a.x.example*0 a.y.example*0 a*0");
}

TEST_CASE("a bad host list is refused with its fault") {
  CHECK_THROWS_WITH(from_list("a:2:ifhn=b"), Contains("no other setting"));
  const std::pair<const char*, const char*> cases[] = {
      {"-oProxyCommand=x", "starts with \"-\""},
      {"me@-x", "starts with \"-\""},
      {"a,,b", "name is missing"},
      {":4", "name is missing"},
      {"a:-1", "slots must be"},
      {"+e", "write +n0"},
      {"+n1", "there is neither"},
      {"a:", "slots must be"},
      {"a:99999999999", "slots must be"},
      {"a:2:3", "holds \":\""},
      {"a b", "holds \" \""},
      {"a;b", "holds \";\""},
      {"a\x1b", "holds \"\\x1b\""},
      {"n1]", "holds \"]\""},
      {"n[1-3", "without a ]"},
      {"n[]", "bad range"},
      {"n[a-c]", "bad range"},
      {"n[1-]", "bad range"},
      {"n[[1]]", "bad range"},
      {"n[3-1]", "backwards"},
  };
  for (const auto& [list, fault] : cases) {
    CHECK_THROWS_WITH(from_list(list), Catch::StartsWith("--hosts: ") && Contains(fault));
  }
}

TEST_CASE("a host list is bounded") {
  HostList list;
  list.add_list("n[1-65536]", "--hosts");
  CHECK(list.hosts().size() == max_hosts);
  CHECK_THROWS_WITH(list.add_list("one-more", "--hosts"), Contains("limit of 65536"));
  CHECK_THROWS_WITH(from_list("n[0-4294967295]"), Contains("limit of 65536"));
  CHECK_THROWS_WITH(from_list("[0-999][0-999][0-999][0-999]"), Contains("limit of 65536"));
  CHECK_THROWS_WITH(from_list(std::string(254, 'n') + "[9-10]"), Contains("limit of 255"));
  CHECK_THROWS_WITH(from_list("a:16777216,a"), Contains("more than 16777216 slots"));
}

TEST_CASE("every form of host file gives the same hosts") {
  for (const char* text : {
           "a:2\nb:1\n",
           "a slots=2\nb slots=1\n",
           "a\na\nb:1",
           "a\tslots = 2  max_slots=8\nb max-slots=1\n",
           "# nodes\n\n  a:2  # big\n\t\nb:1#small",
           "a:2\r\nb:1\r\n",
           "a:2\rb:1\r",
           "\ufeffa:2\n\ufeffb:1\n",
           "a:2,b:1\n",
           "a 2\nb 1\n",
           "// nodes\na: 2 // big\nb: 1\n",
           "a cpu=2\nb np=1\n",
           "a 2 all.q@a UNDEFINED\nb 1 all.q@b <NULL>\n",
           "a:2 ifhn=10.0.0.1\nb:1 binding=user:0,1\n",
           "a:2:mlx5_0\nb:1:mlx5_0:1\n",
       }) {
    CAPTURE(text);
    CHECK(from_file(text) == "a*2 b*1");
  }
  CHECK(from_file("n[1-2] slots=3") == "n1*3 n2*3");
}

TEST_CASE("case matters in neither a host's name nor a setting's") {
  CHECK(from_file("Node1 SLOTS=2\nNODE1 Max_Slots=3") == "Node1*5");
  CHECK(from_list("me@a,Me@a,me@A") == "me@a*2 Me@a*0");
}

TEST_CASE("0 slots are not the same as none given") {
  CHECK(from_file("a slots=0\nb:0\nb:0\nc:0\nc") == concat("a*", no_room, " b*", no_room, " c*1"));
}

TEST_CASE("a host has one port") {
  HostList list;
  list.add_file_text("a port=2222\na", "nodes");
  CHECK(list.hosts().at(0).port == 2222);
  CHECK_THROWS_WITH(from_file("a port=1\na port=2"), Contains("nodes:2: host \"a\" has port 1"));
  CHECK_THROWS_WITH(from_file("a port=65536"), Contains("port must be"));
}

TEST_CASE("a host file may name the user") {
  CHECK(from_file("a:2 user=me\nn[1-2] username=you") == "me@a*2 you@n1*0 you@n2*0");
  CHECK_THROWS_WITH(from_file("a user=-oProxyCommand"), Contains("starts with \"-\""));
  CHECK_THROWS_WITH(from_file("me@a user=you"), Contains("twice"));
}

TEST_CASE("a field that cannot be honoured is named once") {
  HostList list;
  list.add_file_text("a\nb ifhn=x\nc ifhn=y\nd:2:mlx5_0\n2001:db8::1\n1:2:3:4:5:6:7:8", "nodes");
  REQUIRE(list.notices().size() == 2);
  CHECK_THAT(list.notices()[0], Catch::StartsWith("nodes:2: ignoring ifhn"));
  CHECK_THAT(list.notices()[1], Catch::StartsWith("nodes:4: ignoring the network adapter"));
  CHECK(list.hosts().size() == 6);
}

TEST_CASE("a number where a host should be is refused") {
  CHECK_THROWS_WITH(from_file("a,2"), Contains("HOST:2"));
  CHECK_THROWS_WITH(from_list("node1,2"), Contains("node[1,2]"));
  CHECK_THROWS_WITH(from_file("   4 a"), Contains("starts with the number"));
  CHECK_THROWS_WITH(from_file("a 2 3"), Contains("cannot understand \"3\""));
  CHECK_THROWS_WITH(from_file("a:2 2"), Contains("twice"));
}

TEST_CASE("a host file's errors give the file and the line") {
  CHECK_THROWS_WITH(from_file("a\r\n\r\n# c\r\n-b\r\n"), Catch::StartsWith("nodes:4: "));
  CHECK_THROWS_WITH(from_file("a\nb c\n"), Contains("nodes:2: cannot understand \"c\""));
  CHECK_THROWS_WITH(from_file("a slot=4"), Contains("HOST slots=4"));
  CHECK_THROWS_WITH(from_file("a slots="), Contains("nodes:1: slots must be"));
  CHECK_THROWS_WITH(from_file("a:2 slots=2"), Contains("twice"));
  CHECK_THROWS_WITH(from_file("a slots=2 slots=3"), Contains("twice"));
  CHECK_THROWS_WITH(from_file("a slots=3 max_slots=2"), Contains("more than max_slots"));
  CHECK_THROWS_WITH(from_file(std::string_view("a\0b", 3)), Contains("\\x00"));
  CHECK_THROWS_WITH(from_file("\xff\xfez"), Contains("UTF-16"));
  CHECK_THROWS_WITH(from_file("# none\n"), "nodes: the file names no host");
}

TEST_CASE("Slurm's counts must cover exactly the nodes") {
  CHECK(parse_slurm_counts("2(x3),1", 4) == std::vector{2, 2, 2, 1});
  for (const char* text : {"", "2", "2(x3)", "2(x99999999999)", "2(2)", "2(x2", "0,1", "a,b"}) {
    CAPTURE(text);
    CHECK_FALSE(parse_slurm_counts(text, 2));
  }
}

TEST_CASE("only words that need quotes get them") {
  CHECK(shell_quote("/usr/bin/a.out") == "/usr/bin/a.out");
  CHECK(shell_quote("--size=4") == "--size=4");
  CHECK(shell_quote("A=1") == "'A=1'");
  CHECK(shell_quote("") == "''");
  CHECK(shell_quote("it's $a") == R"('it'\''s $a')");
  CHECK(shell_quote_printable("a\n'b\\") == R"($'a\n\'b\\')");
}

TEST_CASE("a command splits as a shell would, without expansion") {
  CHECK(split_shell_words(" ssh\t-o 'A b'  \"c \\\" \\d\" e\\ f '' $x") ==
        Words{"ssh", "-o", "A b", "c \" \\d", "e f", "", "$x"});
  CHECK_FALSE(split_shell_words("ssh 'a"));
  CHECK_FALSE(split_shell_words("ssh \\"));
  for (int byte = 1; byte < 256; ++byte) {
    const std::string word{'a', static_cast<char>(byte)};
    CHECK(split_shell_words(shell_quote(word)) == Words{word});
  }
}
