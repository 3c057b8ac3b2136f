// One table of options drives the parser, the help and the shells' completion.
#pragma once

#include <cstddef>
#include <functional>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/job/rank_set.hpp"
#include "server/job/spec.hpp"

namespace upmi::cli {

using Arguments = std::span<const std::string_view>;

// An option as the user typed it. Each reader throws a UsageError that names the option.
struct Given {
  std::string_view name;
  std::string_view value;
  std::string_view second_value;

  std::string text() const;  // Not empty.
  int number(int least, int most) const;
  int rank_count() const { return number(1, max_ranks); }
  Duration duration() const;
  Duration positive_duration() const;
  std::optional<RankSet> ranks() const;  // Nothing for "all".
  // The position of the value in `words`.
  std::size_t choice(std::initializer_list<std::string_view> words) const;
  [[noreturn]] void refuse(std::string_view wanted) const;
};

// The first of these environment variables that is set, to be read like an option.
std::optional<Given> given_variable(std::initializer_list<const char*> names);

using Action = std::function<void(const Given&)>;

// The action of a flag. `target` must outlive the action.
template <class Target, class Value = bool>
Action sets(Target& target, Value value = true) {
  return [&target, value](const Given&) { target = value; };
}

// The action of an option whose value `read` turns into `target`, which must outlive the action.
template <class Target, class Read>
Action stores(Target& target, Read read) {
  return [&target, read](const Given& given) { target = std::invoke(read, given); };
}

// Lists the words that a shell offers for a value or an operand.
using Completer = std::function<std::vector<std::string>()>;

// `words` are separated by spaces.
Completer one_of(std::string_view words);

struct Option {
  // As `values`, for an option that is refused whatever follows it.
  static constexpr std::string_view never_read = "?";

  // Such as "-n, -np". Each name may be typed with one dash or two.
  std::string_view names;
  // Empty for a flag. Two words ("NAME VALUE") take two arguments, or one that holds a '='.
  // For FILE, FILES, PATH, DIR, COMMAND and HOSTS, a shell offers such names by itself.
  std::string_view values;
  // Empty: left out of the help and the completion. For an alias, the option that it stands for.
  std::string_view help;
  Action apply;
  Completer complete;
  bool is_common = false;  // See common().
  std::string_view topic;  // See heading().

  bool is_heading() const { return names.empty(); }
  std::vector<std::string_view> each_name() const;
};

using OptionTable = std::vector<Option>;

OptionTable join(std::initializer_list<OptionTable> groups);
// Null if no option has that name.
const Option* find_option(const OptionTable& options, std::string_view typed);

// A row that only starts a section of the help. `upmi help TOPIC` shows the section.
inline Option heading(std::string_view topic, std::string_view title) {
  return {.help = title, .topic = topic};
}

// If a command marks any of its options so, --help shows only those, and the topics show the rest.
inline Option common(Option option) {
  option.is_common = true;
  return option;
}

// Thrown for -h and --help. main() prints the text and succeeds.
struct HelpRequest {
  std::string text;
};

struct Command {
  std::string_view name;     // "upmi start"
  std::string_view summary;  // One line, for the list of commands.
  // The examples and the text about the command are printed as they are.
  std::string_view examples;
  std::string_view usage;  // What follows the name: "[OPTION...] PROGRAM"
  std::string_view about;
  OptionTable options;
  std::vector<Command> subcommands;
  std::string (*epilogue)() = nullptr;  // Makes the end of --help.
  bool runs_program = false;            // The operands are programs, joined by ":".
  Completer complete_operand;

  // The last word of the name, which selects a subcommand.
  std::string_view word() const { return name.substr(name.rfind(' ') + 1); }
  // Null if no subcommand has that word.
  const Command* find_subcommand(std::string_view typed) const;
  std::vector<std::string_view> subcommand_words() const;

  // Applies the options before the first operand or "--", and returns the arguments from there on.
  Arguments parse_until_operand(Arguments arguments) const;
  // The same, but drops the "--".
  Arguments parse_leading(Arguments arguments) const;
  // Applies the options wherever they stand before a "--", and returns the operands.
  std::vector<std::string_view> parse(Arguments arguments) const;
};

// A copy whose options have no effect, so it may outlive what the actions referred to.
Command without_actions(Command command);

[[noreturn]] void refuse_subcommand(const Command& command, std::string_view typed);

bool is_option(std::string_view word);

// "; did you mean start?" for the closest candidate, or nothing if none is close.
std::string suggestion(std::string_view typed, std::span<const std::string_view> candidates);

}  // namespace upmi::cli
