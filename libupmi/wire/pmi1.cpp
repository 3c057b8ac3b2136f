#include "libupmi/wire/pmi1.hpp"

#include <algorithm>

namespace upmi::wire::pmi1 {
namespace {

constexpr auto npos = std::string_view::npos;

bool runs_to_end_of_line(std::string_view name) {
  return name == "value" || name == "message" || name == "error_msg";
}

void skip_spaces(std::string_view& text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(' ')));
}

// A value ends before the next word that holds "=".
std::string_view value_at_start(std::string_view text) {
  const std::size_t space = text.find(' ');
  if (space == npos) return text;
  const std::size_t equals = text.find('=', space);
  if (equals != npos) text = text.substr(0, text.rfind(' ', equals));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

}  // namespace

bool parse_line(std::string_view line, Fields& fields) {
  fields.clear();
  skip_spaces(line);
  if (!line.starts_with("cmd=")) return false;
  while (!line.empty()) {
    const std::string_view name = take_until(line, '=');
    const std::string_view value = runs_to_end_of_line(name) ? line : value_at_start(line);
    fields.add(name, value);
    line.remove_prefix(value.size());
    skip_spaces(line);
  }
  return !fields.command().empty();
}

bool parse_block(std::string_view block, Fields& fields) {
  fields.clear();
  if (!block.starts_with(block_start)) return false;
  while (!block.empty()) {
    std::string_view line = take_until(block, '\n');
    if (line.find('=') == npos) return false;
    const std::string_view name = take_until(line, '=');
    fields.add(name, line);
  }
  return true;
}

std::string_view without_found_suffix(std::string_view value) {
  constexpr std::string_view suffix = " found=TRUE";
  if (value.ends_with(suffix)) value.remove_suffix(suffix.size());
  return value;
}

}  // namespace upmi::wire::pmi1
