#include "server/output/pattern.hpp"

#include <ctime>

#include "libupmi/base/text.hpp"
#include "server/io/loop.hpp"

namespace upmi::output {
namespace {

std::string padded(std::int64_t number, std::size_t width) {
  const std::string digits = concat(number);
  return std::string(width - std::min(width, digits.size()), '0') + digits;
}

std::string local_time(const char* format) {
  const time_t now = time(nullptr);
  tm parts{};
  char text[64];
  return {text, strftime(text, sizeof text, format, localtime_r(&now, &parts))};
}

std::string expand_code(char code, std::string_view pattern, const RankId& rank,
                        const PatternFacts& facts) {
  switch (code) {
    case 'r':
      return rank.nspace == 0 || has_code(pattern, "gj") ? concat(rank.rank)
                                                         : concat('s', rank.nspace, '.', rank.rank);
    case 'R':
      return padded(rank.rank, rank.nspace == 0 ? concat(facts.job_size).size() : 0);
    case 'g':
      return concat(rank.nspace);
    case 'j':
      return concat(rank.nspace + 1);
    case 'h':
      return facts.host;
    case 'p':
      return concat(facts.host_number);
    case 't': {
      const std::int64_t microseconds = (io::monotonic_now() - facts.began).count();
      return concat(microseconds / 1'000'000, '.', padded(microseconds % 1'000'000, 6));
    }
    case 'T':
      return local_time("%F %T");
    case 'c':
      return local_time("%a %b %e %T %Y");
    case 's':
      return std::string(facts.stream);
    default:
      return {code};
  }
}

}  // namespace

std::string expand(std::string_view pattern, const RankId& rank, const PatternFacts& facts) {
  std::string text;
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    if (pattern[i] == '%' && i + 1 < pattern.size()) {
      text += expand_code(pattern[++i], pattern, rank, facts);
    } else {
      text += pattern[i];
    }
  }
  return text;
}

std::string codes_in(std::string_view pattern) {
  std::string codes;
  for (std::size_t i = 0; i + 1 < pattern.size(); ++i) {
    if (pattern[i] == '%' && pattern[++i] != '%') codes += pattern[i];
  }
  return codes;
}

std::optional<std::string> file_of_whole_job(std::string_view pattern) {
  if (pattern.empty() || !codes_in(pattern).empty()) return std::nullopt;
  return expand(pattern, {}, {});
}

std::string as_pattern(std::string_view text) {
  std::string pattern;
  for (const char letter : text) pattern.append(letter == '%' ? 2 : 1, letter);
  return pattern;
}

}  // namespace upmi::output
