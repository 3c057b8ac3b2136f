#include "server/hosts/shell.hpp"

#include <algorithm>
#include <utility>

#include "libupmi/base/text.hpp"

namespace upmi {
namespace {

bool is_one_of(char letter, std::string_view letters) {
  return letters.find(letter) != std::string_view::npos;
}

bool is_plain(std::string_view word) {
  // Unless it is part of an option, a '=' could make the word an assignment.
  const std::string_view marks = word.starts_with('-') ? "_-+./:,@=" : "_-+./:,@";
  return !word.empty() && std::all_of(word.begin(), word.end(), [&](char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
           (letter >= '0' && letter <= '9') || is_one_of(letter, marks);
  });
}

}  // namespace

std::string shell_quote(std::string_view word) {
  if (is_plain(word)) return std::string{word};
  std::string out = "'";
  for (const char letter : word) append(out, letter, letter == '\'' ? "\\''" : "");
  return out + '\'';
}

std::string shell_quote_printable(std::string_view word) {
  if (printable(word, std::string::npos) == word) return shell_quote(word);
  std::string escaped;
  for (const char letter : word) append(escaped, is_one_of(letter, "'\\") ? "\\" : "", letter);
  return concat("$'", printable(escaped, std::string::npos), '\'');
}

std::optional<std::vector<std::string>> split_shell_words(std::string_view text) {
  std::vector<std::string> words;
  bool between_words = true;
  char open_quote = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (open_quote == 0 && is_one_of(letter, " \t\n")) {
      between_words = true;
      continue;
    }
    if (between_words) words.emplace_back();
    between_words = false;
    if (letter == '\\' && open_quote != '\'') {
      if (++i == text.size()) return std::nullopt;
      if (open_quote == '"' && !is_one_of(text[i], "\"\\$`")) words.back() += '\\';
      words.back() += text[i];
    } else if (open_quote == 0 && is_one_of(letter, "'\"")) {
      open_quote = letter;
    } else if (letter == open_quote) {
      open_quote = 0;
    } else {
      words.back() += letter;
    }
  }
  if (open_quote != 0) return std::nullopt;
  return words;
}

}  // namespace upmi
