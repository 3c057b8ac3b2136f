#include <climits>

#include "libupmi/wire/mapping.hpp"
#include "libupmi/wire/value.hpp"
#include "t/support/catch.hpp"

using namespace upmi::wire;
using namespace upmi::wire::value;
using Nodes = std::vector<int>;

namespace {

std::optional<std::string> decode_all(const std::vector<std::string>& pieces) {
  const auto head = parse_head(pieces.at(0));
  if (!head) return std::nullopt;
  std::string bytes(head->size, '\0');
  std::span<char> missing(bytes);
  if (!decode(head->text, missing)) return std::nullopt;
  for (std::size_t i = 1; !missing.empty(); ++i) {
    if (i == pieces.size() || !decode(pieces[i], missing)) return std::nullopt;
  }
  return bytes;
}

}  // namespace

TEST_CASE("every form of mapping that launchers send is understood") {
  CHECK(parse_mapping("(vector,(0,2,2))", 4) == Nodes{0, 0, 1, 1});
  CHECK(parse_mapping("(vector,(0,1,2),(1,2,1))", 4) == Nodes{0, 0, 1, 2});
  CHECK(parse_mapping("(vector,(0,2,1))", 5) == Nodes{0, 1, 0, 1, 0});
  CHECK(parse_mapping("(vector,(0,4,4))", 5) == Nodes{0, 0, 0, 0, 1});
  CHECK(parse_mapping("(vector,0)", 1) == Nodes{0});
  CHECK(parse_mapping("(vector,(0,1,2),1)", 3) == Nodes{0, 0, 1});
  CHECK(parse_mapping("(vector,[(0,2,1)]x2,0)", 6) == Nodes{0, 1, 0, 1, 0, 0});
  CHECK(parse_mapping("(vector,2,[(0,1,2),1]x2,0)", 8) == Nodes{2, 0, 0, 1, 0, 0, 1, 0});
  CHECK(parse_mapping(" (vector, (0, 1, 2)) ", 2) == Nodes{0, 0});
}

TEST_CASE("a mapping's numbers cannot make the parser work harder than the job is large") {
  CHECK(parse_mapping("(vector,(0,2000000000,2000000000))", 2) == Nodes{0, 0});
  CHECK(parse_mapping("(vector,[0,1]x2000000000)", 3) == Nodes{0, 1, 0});
  CHECK(parse_mapping("(vector,[(0,2000000000,0)]x2000000000,3)", 2) == Nodes{3, 3});
}

TEST_CASE("a malformed mapping is no mapping") {
  for (const char* text : {"", "(vector)", "(vector,(0,0,0))", "(vector,(0,1))", "(vector,(0,1,1)",
                           "(vector,-1)", "(vector,0)x", "(vector,[[0]x2]x2)", "(vector,[0]x0)",
                           "(vector,(2147483647,2,1))", "(vector,99999999999)", "(list,0)"}) {
    CAPTURE(text);
    CHECK_FALSE(parse_mapping(text, 4));
  }
}

TEST_CASE("the value encoding stays as released") {
  CHECK(FlatKey({Space::rank, 12, "card"}).text() == "upmi1k12-card");
  CHECK(FlatKey({Space::collective, 0, "0"}, 35, 36).text() == "upmi1c0.z.10-0");
  CHECK(FlatKey({Space::rank, 3, "card"}, 2).text() == "upmi1k3.2.0-card");
  // The hash is the 128-bit FNV-1a of the key.
  CHECK(FlatKey({Space::raw, -1, "a key"}).text() == "upmi1R-3443b2430e83d94f70814515dc5030eb");
  CHECK(encode("\xfb\xff\xbfoob", 7, 2, 127) == std::vector<std::string>{"upmi1.6.7.2.-_-_b29i"});
  CHECK(encode("", 1, 0, 127) == std::vector<std::string>{"upmi1.0.1.0."});
}

TEST_CASE("the longest flat key fits every server") {
  const Name name{Space::rank, INT_MAX, "a key that is hashed"};
  const auto most_pieces = static_cast<std::uint32_t>(max_size / (min_value_limit / 4 * 3) + 1);
  CHECK(FlatKey(name, UINT32_MAX, most_pieces).text().size() <= min_key_limit);
}

TEST_CASE("values of every length survive, in pieces within the limit") {
  std::string bytes;
  for (int size = 0; size < 600; ++size) {
    for (const std::size_t limit : {127, 128, 129, 130}) {
      const auto pieces = encode(bytes, UINT32_MAX, UINT32_MAX, limit);
      for (const std::string& piece : pieces) REQUIRE(piece.size() <= limit);
      REQUIRE(decode_all(pieces) == bytes);
    }
    bytes += static_cast<char>(size * 7);
  }
}

TEST_CASE("a damaged value is refused") {
  REQUIRE(decode_all({"upmi1.4.1.0.Zm9v", "Yg"}) == "foob");
  CHECK_FALSE(decode_all({"upmi1.4.1.0.Zm9", "vYg"}));
  CHECK_FALSE(decode_all({"upmi1.4.1.0.Zm9v", ""}));
  CHECK_FALSE(decode_all({"upmi1.4.1.0.Zm9vYgAA"}));
  CHECK_FALSE(decode_all({"upmi1.4.1.0.Zm=vYg"}));
  CHECK_FALSE(decode_all({"upmi1.4.1.0.Zm9vY="}));
  CHECK_FALSE(decode_all({"upmi1.99999999999.1.0.Zm9v"}));
  CHECK_FALSE(decode_all({"upmi2.3.1.0.Zm9v"}));
  CHECK_FALSE(decode_all({"upmi1.3.1"}));
}

TEST_CASE("only what a server carries whole is stored as it is") {
  CHECK(is_plain_value("a b=ƒ", 16, ""));
  CHECK_FALSE(is_plain_value("a b", 16, " "));
  for (const char* text : {"", "a\nb", "\xff", "upmi1.0.0.0.", "seventeen letters"}) {
    CHECK_FALSE(is_plain_value(text, 16, ""));
  }
  CHECK(is_plain_key("hostname[0]", 63));
  CHECK_FALSE(is_plain_key("a=b", 63));
}
