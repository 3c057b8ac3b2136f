#include "cli/completion/completion.hpp"

#include <cstdlib>
#include <string_view>
#include <vector>

#include "cli/completion/scripts.h"
#include "cli/help.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/job/errors.hpp"

namespace upmi::cli {
namespace {

constexpr std::string_view completion_examples = R"(
  source <(upmi completion bash)     # in ~/.bashrc
  source <(upmi completion zsh)      # in ~/.zshrc, after compinit
  upmi completion fish | source      # in ~/.config/fish/config.fish
)";

constexpr std::string_view completion_about = R"(
Print the script that makes Tab complete the commands, options and values of
upmi and upmiexec. You need this only if your shell does not find the script
that is installed with upmi, as in a Python virtual environment.
)";

// What the words before the cursor have established.
struct Position {
  const Command* command;
  const Option* option = nullptr;  // The option whose first value is due.
  int values_due = 0;
  bool has_operand = false;
  bool options_ended = false;  // By "--".

  bool is_in_program() const { return has_operand && command->runs_program; }

  void pass(std::string_view word) {
    if (values_due > 0) {
      // NAME=VALUE stands for both values.
      values_due = contains_any(word, {"="}) ? 0 : values_due - 1;
      option = nullptr;
    } else if (is_in_program()) {
      has_operand = word != ":" || options_ended;
    } else if (word == "--" && !options_ended) {
      options_ended = true;
    } else if (is_option(word) && !options_ended) {
      pass_option(word);
    } else if (const Command* subcommand = has_operand ? nullptr : command->find_subcommand(word)) {
      *this = {subcommand};
    } else {
      has_operand = true;
    }
  }

  void pass_option(std::string_view word) {
    const bool has_value = contains_any(word, {"="});
    option = find_option(command->options, take_until(word, '='));
    if (option == nullptr) return;
    values_due = static_cast<int>(split(option->values, ' ').size());
    if (has_value && values_due > 0) pass(word);
  }
};

std::string header(std::string_view kind, std::string_view prefix = "") {
  return concat(kind, '\t', prefix, '\n');
}

// Job names and variables come from elsewhere, so a word that would need escapes is left out.
std::string offer(std::string_view word, std::string_view typed,
                  std::string_view description = "") {
  const bool is_plain = word.find_first_of(" \"$&'()*;<>?[\\`{|") == std::string_view::npos &&
                        printable(word) == word;
  return is_plain && word.starts_with(typed) ? concat(word, '\t', description, '\n') : "";
}

std::string offer_all(const Completer& complete, std::string_view typed) {
  std::string out;
  if (!complete) return out;
  for (const std::string& word : complete()) out += offer(word, typed);
  return out;
}

std::string offer_option(const Option& option, std::string_view typed) {
  std::string out;
  if (option.help.empty()) return out;
  for (const std::string_view name : option.each_name()) out += offer(name, typed, option.help);
  return out;
}

std::string offer_values(const Command& command, const Option* option, std::string_view prefix,
                         std::string_view typed) {
  if (option == nullptr || option->help.empty()) return header("words");
  if (const Option* meant = find_option(command.options, option->help)) option = meant;
  const std::string_view values = option->values;
  if (values == "FILE" || values == "FILES" || values == "PATH") return header("files", prefix);
  if (values == "DIR") return header("directories", prefix);
  if (values == "COMMAND") return header("commands", prefix);
  // Only the last item of a list is completed.
  const std::size_t last_item = typed.rfind(',') + 1;
  const std::string kept = concat(prefix, typed.substr(0, last_item));
  if (values == "HOSTS") return header("hosts", kept);
  return header("words", kept) + offer_all(option->complete, typed.substr(last_item));
}

}  // namespace

std::string completions(const Command& command, Arguments words) {
  if (words.empty()) return header("words");
  Position at{&command};
  for (const std::string_view word : words.first(words.size() - 1)) at.pass(word);
  const Command& current = *at.command;
  const std::string_view typed = words.back();

  if (at.values_due > 0) return offer_values(current, at.option, "", typed);
  if (at.is_in_program()) return header("files");
  std::string out = header("words");
  if (typed.starts_with('-') && !at.options_ended) {
    if (const std::size_t equals = typed.find('='); equals != std::string_view::npos) {
      return offer_values(current, find_option(current.options, typed.substr(0, equals)),
                          typed.substr(0, equals + 1), typed.substr(equals + 1));
    }
    for (const Option& option : current.options) out += offer_option(option, typed);
    return out + offer_option(help_option(), typed);
  }
  if (current.runs_program) return header("commands");
  if (at.has_operand) return out;
  for (const Command& each : current.subcommands) out += offer(each.word(), typed, each.summary);
  return out + offer_all(current.complete_operand, typed);
}

Command describe_completion() {
  return {.name = "upmi completion",
          .summary = "Print the script for Tab completion in bash, zsh or fish.",
          .examples = completion_examples,
          .usage = "bash|zsh|fish",
          .about = completion_about,
          .complete_operand = one_of("bash zsh fish")};
}

int run_completion(Arguments arguments) {
  const std::vector<std::string_view> shells = describe_completion().parse(arguments);
  if (shells.size() != 1) throw UsageError("upmi completion needs one shell: bash, zsh or fish");
  constexpr std::string_view scripts[] = {bash_script, zsh_script, fish_script};
  print(scripts[Given{"upmi completion", shells.front()}.choice({"bash", "zsh", "fish"})]);
  return EXIT_SUCCESS;
}

}  // namespace upmi::cli
