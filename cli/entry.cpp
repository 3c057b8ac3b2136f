#include "cli/entry.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <exception>
#include <new>
#include <stdexcept>
#include <string>
#include <vector>

#include "cli/built_in.h"
#include "libupmi/base/errors.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/job/codec.hpp"
#include "server/process/environment.hpp"
#include "server/process/installation.hpp"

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

[[noreturn]] void execute_broker(std::vector<std::string> words, Arguments arguments) {
  const auto path = process::find_private_file("upmi-broker", "cli");
  if (!path) throw std::runtime_error(process::describe_missing_file("upmi-broker"));
  words.insert(words.begin(), *path);
  words.insert(words.end(), arguments.begin(), arguments.end());
  const std::vector<const char*> argv = process::pointers_to(words);
  execv(argv.front(), const_cast<char* const*>(argv.data()));
  const int error = errno;
  throw SystemError(concat("run ", quote(*path)), error);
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
  } catch (const std::bad_alloc&) {
    write_all(STDERR_FILENO, "upmi: out of memory\n");
  } catch (const std::exception& error) {
    complain(explain(error));
    return status_of(error);
  }
  return EXIT_FAILURE;
}

std::string version_text() { return "upmi " UPMI_RELEASE "\n" UPMI_FEATURES; }

void become_broker(Arguments arguments) { execute_broker({"broker"}, arguments); }

void become_root_broker(const Handover& handover, Arguments arguments) {
  constexpr std::string_view action = "pass the job to upmi-broker";
  const Descriptor file{check(memfd_create("upmi-job", 0), action)};
  const std::string text = encode(handover);
  if (const int error = write_all(file.get(), text)) throw SystemError(action, error);
  execute_broker({"start", concat(file.get())}, arguments);
}

Handover receive_handover(std::string_view fd) {
  const Descriptor file{parse_number<int>(fd).value_or(-1)};
  auto handover = decode<Handover>(Mapping(file.get()).bytes());
  if (!handover) {
    throw std::runtime_error("upmi-broker does not match the upmi command; install upmi again");
  }
  return std::move(*handover);
}

}  // namespace upmi::cli
