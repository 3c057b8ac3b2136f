#include "cli/options.hpp"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "cli/help.hpp"
#include "cli/topics.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/text_file.hpp"

namespace upmi::cli {
namespace {

std::string_view without_dashes(std::string_view name) {
  if (name.starts_with("--")) return name.substr(2);
  return name.starts_with('-') ? name.substr(1) : name;
}

// Counts insertions, deletions, replacements and swaps of neighbours.
std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<std::size_t> above = row;
  std::vector<std::size_t> two_above = row;
  for (std::size_t i = 1; i <= from.size(); ++i) {
    two_above.swap(above);
    above.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= to.size(); ++j) {
      const std::size_t replace = above[j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1);
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, replace});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1]) {
        row[j] = std::min(row[j], two_above[j - 2] + 1);
      }
    }
  }
  return row.back();
}

// The candidates of which `typed` is most likely a typo or an abbreviation.
std::vector<std::string_view> closest(std::string_view typed,
                                      std::span<const std::string_view> candidates) {
  std::string word(without_dashes(typed));
  // A single letter has another meaning in the other case.
  if (word.size() > 1) word = lower_case(word);
  std::vector<std::string_view> best;
  std::size_t best_distance = word.size() < 4 ? 0 : word.size() < 9 ? 1 : 2;
  for (const std::string_view candidate : candidates) {
    const std::string_view name = without_dashes(candidate);
    if (word.starts_with("no") != name.starts_with("no")) continue;
    const bool abbreviated = word.size() > 2 && name.starts_with(word);
    const std::size_t distance =
        abbreviated ? std::min<std::size_t>(best_distance, 1) : edit_distance(word, name);
    if (distance < best_distance) best.clear();
    if (distance <= best_distance) best.push_back(candidate);
    best_distance = std::min(best_distance, distance);
  }
  return best;
}

[[noreturn]] void refuse_unknown(const Command& command, std::string_view typed) {
  std::vector<std::string_view> known{"--help"};
  for (const Option& option : command.options) {
    for (const std::string_view name : option.each_name()) known.push_back(name);
  }
  std::vector<std::string_view> best = closest(typed, known);
  // Two names of one option are no ambiguity.
  const auto option_of = [&](std::string_view name) { return find_option(command.options, name); };
  const auto is_same = [&](std::string_view one, std::string_view other) {
    return option_of(one) == option_of(other);
  };
  best.erase(std::unique(best.begin(), best.end(), is_same), best.end());
  const Option* nearest = best.empty() ? nullptr : option_of(best.front());
  std::string hint = nearest != nullptr && nearest->help.empty() ? "" : suggestion(typed, best);
  if (!hint.empty()) {
    // --restart abbreviates --restart-interval, but --max-restarts is more often meant.
    const auto common = std::ranges::find_if(command.options, [&](const Option& option) {
      return option.is_common && &option != nearest && without_dashes(typed).size() > 3 &&
             contains_any(option.names, {without_dashes(typed)});
    });
    if (common != command.options.end())
      hint = concat("; did you mean ", common->each_name().back(), " or ", best.front(), '?');
  } else if (command.runs_program && best.empty()) {
    hint = topics_that_mention(without_dashes(typed), command.options);
  }
  const std::string full_list =
      command.runs_program ? "upmi help options" : concat(command.name, " --help");
  throw UsageError(
      concat("unknown option ", quote(typed), hint.empty() ? concat("; see ", full_list) : hint));
}

std::string_view take_first(Arguments& arguments) {
  const std::string_view first = arguments.front();
  arguments = arguments.subspan(1);
  return first;
}

// Splits "--name=value", and "-n4" as srun takes it.
std::pair<std::string_view, std::optional<std::string_view>> split_option(std::string_view word) {
  if (word[1] != '-' && parse_number<unsigned>(word.substr(2))) {
    return {word.substr(0, 2), word.substr(2)};
  }
  const std::size_t equals = word.find('=');
  if (equals == std::string_view::npos) return {word, std::nullopt};
  return {word.substr(0, equals), word.substr(equals + 1)};
}

void apply_first(const Command& command, Arguments& arguments) {
  const auto [name, attached] = split_option(take_first(arguments));
  if (without_dashes(name) == "h" || without_dashes(name) == "help") {
    throw HelpRequest{help_of(command)};
  }
  const Option* option = find_option(command.options, name);
  if (option == nullptr) refuse_unknown(command, name);

  Given given{name};
  const auto next_value = [&] {
    if (arguments.empty()) {
      throw UsageError(concat(given.name, " must be followed by ", option->values));
    }
    return take_first(arguments);
  };
  if (option->values == Option::never_read) return option->apply(given);
  if (!option->values.empty()) {
    given.value = attached ? *attached : next_value();
  } else if (attached) {
    throw UsageError(concat(name, " takes no value"));
  }
  if (option->values.find(' ') != std::string_view::npos) {
    const std::size_t equals = given.value.find('=');
    given.second_value =
        equals == std::string_view::npos ? next_value() : given.value.substr(equals + 1);
    given.value = given.value.substr(0, equals);
  }
  option->apply(given);
}

}  // namespace

bool is_option(std::string_view word) { return word.size() > 1 && word[0] == '-' && word != "--"; }

Completer one_of(std::string_view words) {
  return [words] {
    const std::vector<std::string_view> each = split(words, ' ');
    return std::vector<std::string>(each.begin(), each.end());
  };
}

std::vector<std::string_view> Option::each_name() const {
  std::vector<std::string_view> each = split(names, ',');
  for (std::string_view& name : each) name = trim(name);
  return each;
}

OptionTable join(std::initializer_list<OptionTable> groups) {
  OptionTable all;
  for (const OptionTable& group : groups) all.insert(all.end(), group.begin(), group.end());
  return all;
}

const Option* find_option(const OptionTable& options, std::string_view typed) {
  for (const Option& option : options) {
    for (std::string_view names = option.names; !names.empty();) {
      if (without_dashes(trim(take_until(names, ','))) == without_dashes(typed)) return &option;
    }
  }
  return nullptr;
}

std::optional<Given> given_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const auto value = environment_variable(name)) return Given{name, *value};
  }
  return std::nullopt;
}

std::string Given::text() const {
  if (value.empty()) refuse("a value");
  return std::string{value};
}

int Given::number(int least, int most) const {
  const auto number = parse_number<int>(value);
  if (!number || *number < least || *number > most) {
    refuse(concat("a whole number from ", least, " to ", most));
  }
  return *number;
}

Duration Given::duration() const {
  const auto duration = parse_duration(value);
  if (!duration) refuse("a duration such as 500ms, 30s, 1h30m, 2d or 01:30:00");
  return *duration;
}

Duration Given::positive_duration() const {
  const Duration result = duration();
  if (result <= Duration::zero()) refuse("a duration above zero");
  return result;
}

std::optional<RankSet> Given::ranks() const {
  if (text() == "all") return std::nullopt;
  RankSet ranks;
  for (const std::string_view word : split(value, ',')) {
    const std::size_t dash = word.find('-');
    const auto first = parse_number<int>(trim(word.substr(0, dash)));
    const auto last = dash == word.npos ? first : parse_number<int>(trim(word.substr(dash + 1)));
    if (!first || !last || *first > *last) refuse("ranks such as 0-3,7, or all");
    ranks.add_range(*first, *last);
  }
  return ranks;
}

std::size_t Given::choice(std::initializer_list<std::string_view> words) const {
  std::string wanted;
  std::size_t position = 0;
  for (const std::string_view word : words) {
    if (word == value) return position;
    if (position++ > 0) wanted += position == words.size() ? " or " : ", ";
    wanted += word;
  }
  refuse(wanted);
}

void Given::refuse(std::string_view wanted) const {
  throw UsageError(concat(name, " needs ", wanted, ", not ", quote(value)));
}

Arguments Command::parse_until_operand(Arguments arguments) const {
  while (!arguments.empty() && is_option(arguments.front())) apply_first(*this, arguments);
  return arguments;
}

Arguments Command::parse_leading(Arguments arguments) const {
  arguments = parse_until_operand(arguments);
  if (!arguments.empty() && arguments.front() == "--") take_first(arguments);
  return arguments;
}

std::vector<std::string_view> Command::parse(Arguments arguments) const {
  std::vector<std::string_view> operands;
  while (!arguments.empty() && arguments.front() != "--") {
    if (is_option(arguments.front())) {
      apply_first(*this, arguments);
    } else {
      operands.push_back(take_first(arguments));
    }
  }
  if (!arguments.empty()) operands.insert(operands.end(), arguments.begin() + 1, arguments.end());
  return operands;
}

const Command* Command::find_subcommand(std::string_view typed) const {
  const auto found = std::ranges::find(subcommands, typed, &Command::word);
  return found == subcommands.end() ? nullptr : &*found;
}

std::vector<std::string_view> Command::subcommand_words() const {
  std::vector<std::string_view> words;
  words.reserve(subcommands.size());
  for (const Command& each : subcommands) words.push_back(each.word());
  return words;
}

void refuse_subcommand(const Command& command, std::string_view typed) {
  const std::string hint = suggestion(typed, command.subcommand_words());
  throw UsageError(concat(command.name, " has no command ", quote(typed),
                          hint.empty() ? concat("; see ", command.name, " --help") : hint));
}

Command without_actions(Command command) {
  for (Option& option : command.options) {
    if (option.values != Option::never_read) option.apply = [](const Given&) {};
  }
  for (Command& each : command.subcommands) each = without_actions(std::move(each));
  return command;
}

std::string suggestion(std::string_view typed, std::span<const std::string_view> candidates) {
  const std::vector<std::string_view> best = closest(typed, candidates);
  return best.size() == 1 ? concat("; did you mean ", best.front(), '?') : "";
}

}  // namespace upmi::cli
