#include "cli/entry.hpp"

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <exception>
#include <new>
#include <vector>

#include "cli/built_in.h"
#include "libupmi/base/errors.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"

namespace upmi::cli {
namespace {

int run_or_help(Main body, Arguments words) {
  try {
    return words.empty() ? body("upmi", {}) : body(words.front(), words.subspan(1));
  } catch (const HelpRequest& help) {
    print(help.text);
    return EXIT_SUCCESS;
  }
}

}  // namespace

// One write, so that the lines of several ranks do not mix.
void complain(std::string_view text) {
  // A notice that nobody reads must not keep the job from starting.
  const auto usual = std::signal(SIGPIPE, SIG_IGN);
  write_all(STDERR_FILENO, concat("upmi: ", text, '\n'));
  std::signal(SIGPIPE, usual);
}

int run_main(int argc, char** argv, Main body) noexcept {
  try {
    const std::vector<std::string_view> words(argv, argv + argc);
    return run_or_help(body, words);
  } catch (const UsageError& error) {
    complain(error.what());
    return usage_status;
  } catch (const std::bad_alloc&) {
    write_all(STDERR_FILENO, "upmi: out of memory\n");
  } catch (const std::exception& error) {
    complain(explain(error));
    return status_of(error);
  }
  return EXIT_FAILURE;
}

std::string version_text() { return "upmi " UPMI_RELEASE "\n" UPMI_FEATURES; }

}  // namespace upmi::cli
