// Crashes below runtimes that the end-to-end tests do not have.
#include "server/look/crash_place.hpp"

#include <string>
#include <vector>

#include "t/support/catch.hpp"

namespace upmi::look {
namespace {

StackFrame code_in(const std::string& module, const std::string& function) {
  return {.function = function, .module = "/" + module, .in_program = module == "app"};
}

CrashPlace place_of_crash(std::vector<std::vector<StackFrame>> parts) {
  CrashPlace place{.frames = frames_at_crash({.parts = std::move(parts)})};
  narrow_to_users_code(place);
  return place;
}

TEST_CASE("a library's handler that aborts, or crashes in turn, is not the place of the crash") {
  const auto handler =
      GENERATE(std::vector{code_in("libc.so.6", "abort"), code_in("libjvm.so", "report_and_die")},
               std::vector{code_in("libbfd.so", "bfd_openr"), code_in("libucs.so.0", "handle")});
  CHECK(place_of_crash({handler, {code_in("app", "solve")}}).frames ==
        std::vector{code_in("app", "solve")});
}

TEST_CASE("an assertion in the program's own handler is the place of the crash") {
  const CrashPlace place = place_of_crash(
      {{code_in("libc.so.6", "raise"), code_in("libc.so.6", "abort"), code_in("app", "on_alarm")},
       {code_in("app", "solve")}});
  CHECK(place.call == "abort");
  CHECK(place.frames == std::vector{code_in("app", "on_alarm"), code_in("app", "solve")});
}

TEST_CASE("a crash inside MPI names the call, and one in MPI's own thread keeps its frames") {
  const std::vector inside{code_in("libc.so.6", "memcpy"), code_in("libmpi.so.12", "PMPI_Send")};
  CHECK(place_of_crash({inside}).frames == inside);
  CHECK(place_of_crash({{inside[0], inside[1], code_in("app", "main")}}).call == "MPI_Send");
}

TEST_CASE("the verdict shows the program's frame, however deep in a library the crash was") {
  Death death{.place = {.frames = std::vector(30, code_in("libblas.so", "dgemm"))}};
  death.place.frames[20] = code_in("app", "solve");
  const std::vector<std::string> lines = describe(death);
  REQUIRE(lines.size() == 12);
  CHECK(lines[10] == "  called from solve (app)");
}

}  // namespace
}  // namespace upmi::look
