// One table of options drives both the parser and --help.
#pragma once

#include <cstddef>
#include <functional>
#include <initializer_list>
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
  Duration duration() const;
  Duration positive_duration() const;
  std::optional<RankSet> ranks() const;  // Nothing for "all".
  // The position of the value in `words`.
  std::size_t choice(std::initializer_list<std::string_view> words) const;
  [[noreturn]] void refuse(std::string_view wanted) const;
};

struct Option {
  // As `values`, for an option that is refused whatever follows it.
  static constexpr std::string_view never_read = "?";

  // Such as "-n, -np". Each name may be typed with one dash or two.
  std::string_view names;
  // Empty for a flag. Two words ("NAME VALUE") take two arguments, or one that holds a '='.
  std::string_view values;
  // Empty: left out of --help.
  std::string_view help;
  std::function<void(const Given&)> apply;
};

using OptionTable = std::vector<Option>;

OptionTable join(std::initializer_list<OptionTable> groups);
// Null if there is none of that name.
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
