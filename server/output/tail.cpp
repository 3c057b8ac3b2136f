#include "server/output/tail.hpp"

#include <algorithm>

#include "libupmi/base/text.hpp"

namespace upmi::output {
namespace {

// Python colours a traceback on a terminal. Such a sequence is ESC, "[", numbers and a letter.
std::string without_colours(std::string_view line) {
  std::string plain;
  for (std::size_t start = 0; (start = line.find("\x1b[")) != std::string_view::npos;) {
    plain += line.substr(0, start);
    const std::size_t letter = line.find_first_not_of("0123456789;?", start + 2);
    line.remove_prefix(std::min(letter, line.size() - 1) + 1);
  }
  return plain.append(line);
}

std::string as_last_drawn(std::string_view line) {
  std::string plain = without_colours(line);
  std::ranges::replace(plain, '\t', ' ');
  plain.erase(plain.find_last_not_of(" \r") + 1);
  return plain.substr(plain.rfind('\r') + 1);
}

}  // namespace

void Tail::add(std::string_view bytes) {
  bytes.remove_prefix(bytes.size() - std::min(bytes.size(), most_bytes));
  bytes_.erase(0, bytes_.size() - std::min(bytes_.size(), most_bytes - bytes.size()));
  bytes_ += bytes;
}

std::vector<std::string> Tail::lines() const {
  // The first line of a full tail has probably lost its start.
  const std::string text = bytes_.size() == most_bytes ? "..." + bytes_ : bytes_;
  std::vector<std::string> lines;
  for (const std::string_view line : split(text, '\n')) {
    const std::string drawn = as_last_drawn(line);
    if (!drawn.empty()) lines.push_back(printable(drawn, longest_shown));
  }
  lines.erase(lines.begin(), lines.end() - std::min<std::ptrdiff_t>(std::ssize(lines), most_lines));
  return lines;
}

}  // namespace upmi::output
