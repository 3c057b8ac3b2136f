// One table of options drives both the parser and --help.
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

struct Option {
  // As `values`, for an option that is refused whatever follows it.
  static constexpr std::string_view never_read = "?";

  // Such as "-n, -np". Each name may be typed with one dash or two.
  std::string_view names;
  // Empty for a flag. Two words ("NAME VALUE") take two arguments, or one that holds a '='.
  std::string_view values;
  // Empty: left out of --help.
  std::string_view help;
  Action apply;
};

using OptionTable = std::vector<Option>;

OptionTable join(std::initializer_list<OptionTable> groups);
// Null if no option has that name.
const Option* find_option(const OptionTable& options, std::string_view typed);

// A row that only starts a section of --help.
inline Option heading(std::string_view title) { return {{}, {}, title, {}}; }

// Thrown for -h and --help. main() prints the text and succeeds.
struct HelpRequest {
  std::string text;
};

struct Command {
  std::string_view name;   // "upmi start"
  std::string_view usage;  // What follows the name: "[OPTION...] PROGRAM"
  std::string_view about;  // Printed as it is, between the usage and the options.
  OptionTable options;

  // Applies the options before the first operand or "--", and returns the arguments from there on.
  Arguments parse_until_operand(Arguments arguments) const;
  // The same, but drops the "--".
  Arguments parse_leading(Arguments arguments) const;
  // Applies the options wherever they stand before a "--", and returns the operands.
  std::vector<std::string_view> parse(Arguments arguments) const;
  std::string help() const;
};

// "; did you mean start?" for the closest candidate, or nothing if none is close.
std::string suggestion(std::string_view typed, std::span<const std::string_view> candidates);

}  // namespace upmi::cli
