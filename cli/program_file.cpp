#include "cli/program_file.hpp"

#include <utility>

#include "libupmi/base/text.hpp"
#include "server/hosts/shell.hpp"
#include "server/hosts/text_file.hpp"

namespace upmi::cli {
namespace {

// A comment starts a word, outside of quotes.
std::string_view without_comment(std::string_view line) {
  char open_quote = 0;
  for (std::size_t i = 0; i < line.size(); ++i) {
    const char letter = line[i];
    if (letter == '\\' && open_quote != '\'') {
      ++i;
    } else if (letter == open_quote) {
      open_quote = 0;
    } else if (open_quote == 0 && (letter == '"' || letter == '\'')) {
      open_quote = letter;
    } else if (open_quote == 0 && letter == '#' &&
               (i == 0 || line[i - 1] == ' ' || line[i - 1] == '\t')) {
      return line.substr(0, i);
    }
  }
  return line;
}

// A word processor puts these in place of a hyphen, a space and quotes, and they look the same.
void refuse_lookalikes(std::string_view line) {
  if (line.find('\0') != std::string_view::npos)
    throw UsageError("this is not text; save the file as UTF-8 or ASCII");
  if (contains_any(line, {"\u00a0", "\u200b", "\u201c", "\u2018", " \u2013", " \u2014"}) ||
      starts_with_any(line, {"\u2013", "\u2014"})) {
    throw UsageError(concat(
        quote(line, 80), " has a typographic dash, quote or space; type it again in plain text"));
  }
}

}  // namespace

void for_each_program_line(std::string_view text, std::string_view file_name,
                           const std::function<void(Arguments, std::size_t)>& take) {
  std::string joined;
  // The line feeds end a last line that has a backslash.
  for_each_line(concat(text, "\n\n"), file_name, [&](std::string_view line, std::size_t number) {
    line = trim(without_comment(line));
    refuse_lookalikes(line);
    joined += line;
    if (line.ends_with('\\') && !line.ends_with("\\\\")) {
      joined.back() = ' ';
      return;
    }
    auto words = split_shell_words(std::exchange(joined, {}));
    if (!words) throw UsageError("a quote is left open; close it");
    // The end of a line separates programs anyway, so a colon there adds nothing.
    if (!words->empty() && words->back() == ":") words->pop_back();
    if (!words->empty() && words->front() == ":") words->erase(words->begin());
    if (!words->empty()) take(std::vector<std::string_view>(words->begin(), words->end()), number);
  });
}

}  // namespace upmi::cli
