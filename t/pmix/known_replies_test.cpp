#include "server/pmix/known_replies.hpp"

#include "t/support/catch.hpp"

using upmi::pmix::KnownReplies;

TEST_CASE("a kept reply serves the same question, and no question that only resembles it") {
  KnownReplies known;
  known.keep(known.asked("postcard"), "reply");

  REQUIRE(known.find("postcard") != nullptr);
  CHECK(*known.find("postcard") == "reply");
  CHECK(known.find("card") == nullptr);
  CHECK(known.find("postcards") == nullptr);
}

TEST_CASE("a commit drops the kept replies, and those that are on their way") {
  KnownReplies known;
  known.keep(known.asked("early"), "old");
  const KnownReplies::Pending crossing = known.asked("crossing");

  known.note_commit();
  known.keep(crossing, "old");
  known.keep(known.asked("late"), "new");

  CHECK(known.find("early") == nullptr);
  CHECK(known.find("crossing") == nullptr);
  CHECK(known.find("late") != nullptr);
}

TEST_CASE("kept replies take at most a mebibyte, and a commit gives the room back") {
  KnownReplies known;
  const std::string large(std::size_t{600} << 10, 'x');
  known.keep(known.asked("first"), large);
  known.keep(known.asked("second"), large);
  CHECK(known.find("first") != nullptr);
  CHECK(known.find("second") == nullptr);

  known.note_commit();
  known.keep(known.asked("second"), large);
  CHECK(known.find("second") != nullptr);
}
