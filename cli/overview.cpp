#include "cli/overview.hpp"

#include <unistd.h>

#include <climits>
#include <cstdlib>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/built_in.h"
#include "cli/completion/completion.hpp"
#include "cli/help.hpp"
#include "cli/pmi/command.hpp"
#include "cli/request.hpp"
#include "cli/topics.hpp"
#include "cli/where.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/shell.hpp"
#include "server/job/errors.hpp"
#include "server/process/installation.hpp"

namespace upmi::cli {
namespace {

constexpr std::string_view upmi_examples = R"(
  upmi start -n 4 ./app                      # run 4 ranks on this host
  upmi start -H node1,node2 --ppn 8 ./app    # run 8 ranks on each host
  upmi where                                 # see where a running job is stuck
  upmi help start                            # a command's options
)";

constexpr std::string_view upmi_about = R"(
Start MPI programs and other parallel jobs. When a job fails or hangs, upmi says
which rank is the cause, and leaves nothing running.
)";

constexpr std::string_view help_examples = R"(
  upmi help start      # the same as upmi start --help
  upmi help hosts      # examples and options for one topic
  upmi help --grace    # the topic of an option of upmi start
  upmi help options    # every option of upmi start
)";

// The folder at `from_bin`, seen from the upmi command, if that folder holds `file`.
std::optional<std::string> installed_folder(std::string_view from_bin, std::string_view file) {
  const std::string upmi = process::upmi_command_path();
  const std::string folder = concat(upmi.substr(0, upmi.rfind('/') + 1), from_bin);
  char resolved[PATH_MAX];
  if (realpath(folder.c_str(), resolved) == nullptr) return std::nullopt;
  if (access(concat(resolved, '/', file).c_str(), R_OK) != 0) return std::nullopt;
  return resolved;
}

std::string where_the_manual_is() {
  const auto docs = installed_folder(UPMI_BIN_TO_DOC, "tutorial.md");
  // A package may have compressed the pages, so only their folder is looked for.
  const auto pages = installed_folder(UPMI_BIN_TO_MAN, "man1");
  if (!docs) {
    return "The manual is not installed beside this upmi. In upmi's source, begin with\n"
           "docs/tutorial.md; man/ has the manual pages.\n";
  }
  std::string out = concat("The manual:\n", "  Begin here  ", *docs, "/tutorial.md\n",
                           "  Problems    ", *docs, "/troubleshooting.md\n");
  if (pages) append(out, "  Reference   man -M ", shell_quote(*pages), " upmi\n");
  return out;
}

std::string upmi_epilogue() {
  return concat("Topics, for upmi help TOPIC:\n", list_of_topics(), '\n', where_the_manual_is());
}

std::vector<std::string> help_subjects() {
  std::vector<std::string> subjects;
  for (const std::string_view word : describe_upmi().subcommand_words())
    subjects.emplace_back(word);
  for (const std::string_view name : topic_names()) subjects.emplace_back(name);
  return subjects;
}

Command describe_help() {
  return {.name = "upmi help",
          .summary = "Show the help of a command or a topic.",
          .examples = help_examples,
          .usage = "[COMMAND|TOPIC|OPTION]",
          .about = "Show the help of a command or a topic.",
          .epilogue = upmi_epilogue,
          .complete_operand = help_subjects};
}

[[noreturn]] void refuse_subject(std::string_view typed) {
  const std::vector<std::string> subjects = help_subjects();
  std::string hint =
      suggestion(typed, std::vector<std::string_view>(subjects.begin(), subjects.end()));
  if (hint.empty()) hint = topics_that_mention(typed, describe_start().options);
  if (hint.empty()) {
    hint =
        "; upmi help lists them, and says where the manual is, which has tutorial.md, "
        "troubleshooting.md, libupmi(3) "
        "and upmi-python(3)";
  }
  throw UsageError(concat("no command or help topic is called ", quote(typed), hint));
}

// The topic that describes the option `typed`, or else `typed` itself.
std::string_view topic_of_option(const OptionTable& options, std::string_view typed) {
  const Option* wanted = is_option(typed) ? find_option(options, typed) : nullptr;
  if (wanted == nullptr || wanted->help.empty()) return typed;
  std::string_view topic;
  for (const Option& each : std::span(options.data(), wanted)) {
    if (each.is_heading()) topic = each.topic;
  }
  return topic;
}

std::string help_about(Arguments words) {
  const Command upmi = describe_upmi();
  if (words.empty()) return help_of(upmi);
  const Command* command = upmi.find_subcommand(words.front());
  if (command == nullptr) {
    const OptionTable options = describe_start().options;
    const auto page = topic_page(topic_of_option(options, words.front()), options);
    if (!page) refuse_subject(words.front());
    return *page;
  }
  if (words.size() == 1 || command->subcommands.empty()) return help_of(*command);
  const Command* subcommand = command->find_subcommand(words[1]);
  if (subcommand == nullptr) refuse_subcommand(*command, words[1]);
  return help_of(*subcommand);
}

}  // namespace

Command describe_upmi() {
  return {.name = "upmi",
          .examples = upmi_examples,
          .usage = "COMMAND [ARG...]",
          .about = upmi_about,
          .options = {{"--version", "", "Show the version, and which parts are built in."}},
          .subcommands = {describe_start(), describe_where(), describe_jobs(), describe_pmi(),
                          describe_broker(), describe_completion(), describe_help()},
          .epilogue = upmi_epilogue};
}

int run_help(Arguments arguments) {
  const bool asks_about_help =
      !arguments.empty() && find_option({help_option()}, arguments.front()) != nullptr;
  print(asks_about_help ? help_of(describe_help()) : help_about(arguments));
  return EXIT_SUCCESS;
}

}  // namespace upmi::cli
