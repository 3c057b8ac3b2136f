#include "cli/handover.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <stdexcept>
#include <string>
#include <vector>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/job/codec.hpp"
#include "server/process/installation.hpp"

namespace upmi::cli {
namespace {

[[noreturn]] void execute_broker(std::vector<std::string> words, Arguments arguments) {
  const auto path = process::find_private_file("upmi-broker", "cli");
  if (!path) throw std::runtime_error("cannot find upmi-broker; install upmi again");
  words.insert(words.begin(), *path);
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  execv(argv.front(), argv.data());
  const int error = errno;
  throw SystemError(concat("run ", quote(*path)), error);
}

}  // namespace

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
