#include "cli/help.hpp"

#include <algorithm>
#include <cstddef>

#include "libupmi/base/text.hpp"

namespace upmi::cli {
namespace {

constexpr std::size_t option_column = 28;
constexpr std::size_t list_column = 14;
constexpr std::size_t line_width = 80;

// `term` on the left, and `text` wrapped to the right of `column`.
std::string two_columns(std::string_view term, std::string_view text, std::size_t column) {
  std::string out;
  std::string line = concat("  ", term);
  const auto end_line = [&] {
    append(out, line, '\n');
    line.clear();
  };
  if (line.size() + 2 > column) end_line();
  for (const std::string_view word : split(text, ' ')) {
    if (line.size() + 1 + word.size() > line_width) end_line();
    line.resize(std::max(line.size() + 1, column), ' ');
    line += word;
  }
  end_line();
  return out;
}

std::string option_entry(const Option& option) {
  if (option.help.empty()) return "";
  if (option.is_heading()) return concat('\n', option.help, ":\n");
  return two_columns(concat(option.names, option.values.empty() ? "" : " ", option.values),
                     option.help, option_column);
}

}  // namespace

std::string help_of(const Command& command) {
  std::string out = concat(examples_section(command.examples), "\nUsage: ", command.name, ' ',
                           command.usage, "\n\n", trim(command.about), '\n');
  if (!command.subcommands.empty()) out += "\nCommands:\n";
  for (const Command& each : command.subcommands) out += list_entry(each.word(), each.summary);

  const bool is_abridged = std::ranges::any_of(command.options, &Option::is_common);
  out += is_abridged ? "\nCommon options:\n" : "\nOptions:\n";
  for (const Option& option : command.options) {
    if (option.is_common || !is_abridged) out += option_entry(option);
  }
  out += option_entry(help_option());
  if (command.epilogue != nullptr) append(out, '\n', command.epilogue());
  return out;
}

std::string examples_section(std::string_view examples) {
  return concat("Examples:\n  ", trim(examples), '\n');
}

std::string option_sections(const OptionTable& options, std::string_view topic) {
  std::string out;
  bool is_wanted = false;
  for (const Option& option : options) {
    if (option.is_heading()) is_wanted = topic.empty() || option.topic == topic;
    if (is_wanted) out += option_entry(option);
  }
  return topic.empty() ? out + option_entry(help_option()) : out;
}

std::string list_entry(std::string_view name, std::string_view summary) {
  return two_columns(name, summary, list_column);
}

const Option& help_option() {
  static const Option row{"-h, --help", "", "Show this help."};
  return row;
}

}  // namespace upmi::cli
