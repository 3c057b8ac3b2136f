#include "server/hosts/names.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/text_file.hpp"
#include "server/job/spec.hpp"

namespace upmi {
namespace {

constexpr auto npos = std::string_view::npos;

struct Range {
  std::uint32_t first;
  std::uint32_t last;
  std::size_t width;  // Leading zeros fill each number to this.
};

// Fixed text, then the bracket that follows it, if any.
struct Part {
  std::string_view text;
  std::vector<Range> ranges;
};

[[noreturn]] void refuse(std::string_view pattern, std::string_view fault) {
  throw UsageError(concat("host ", quote(pattern, 80), ' ', fault));
}

bool is_name_letter(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
         (letter >= '0' && letter <= '9') || std::string_view{"._-+@"}.find(letter) != npos;
}

bool is_ipv6_address(std::string_view text) {
  const std::string address{take_until(text, '%')};
  in6_addr parsed{};
  return address.find('\0') == npos && inet_pton(AF_INET6, address.c_str(), &parsed) == 1 &&
         text.size() < 16 && std::all_of(text.begin(), text.end(), is_name_letter);
}

Range parse_range(std::string_view text, std::string_view pattern) {
  const std::size_t dash = text.find('-');
  const std::string_view low = trim(text.substr(0, dash));
  const auto first = parse_number<std::uint32_t>(low);
  const auto last = dash == npos ? first : parse_number<std::uint32_t>(trim(text.substr(dash + 1)));
  if (!first || !last) refuse(pattern, "has a bad range; write it like node[01-16,20]");
  if (*last < *first) refuse(pattern, "has a range that runs backwards");
  return {*first, *last, low.size()};
}

std::vector<Part> parse_parts(std::string_view pattern) {
  std::vector<Part> parts;
  std::uint64_t names = 1;
  std::size_t longest = 0;
  for (std::string_view rest = pattern; !rest.empty();) {
    const bool has_bracket = rest.find('[') != npos;
    Part& part = parts.emplace_back(Part{take_until(rest, '[')});
    const auto* bad = std::find_if_not(part.text.begin(), part.text.end(), is_name_letter);
    if (bad != part.text.end()) {
      refuse(pattern, concat("holds ", quote({bad, 1}), ", which no host name may"));
    }
    std::size_t digits = 0;
    if (has_bracket) {
      if (rest.find(']') == npos) refuse(pattern, "has a [ without a ]");
      std::string_view ranges = take_until(rest, ']');
      std::uint64_t numbers = 0;
      do {
        const Range range = part.ranges.emplace_back(parse_range(take_until(ranges, ','), pattern));
        numbers += std::uint64_t{range.last} - range.first + 1;
        digits = std::max({digits, range.width, concat(range.last).size()});
        if (names * numbers > max_hosts) {
          refuse(pattern, concat("stands for more than the limit of ", max_hosts, " hosts"));
        }
      } while (!ranges.empty());
      names *= numbers;
    }
    longest += part.text.size() + digits;
    if (longest > max_host_name) {
      refuse(pattern, concat("is longer than the limit of ", max_host_name, " bytes"));
    }
  }
  return parts;
}

std::string zero_filled(std::uint64_t number, std::size_t width) {
  const std::string digits = concat(number);
  return std::string(width - std::min(width, digits.size()), '0') + digits;
}

std::vector<std::string> extend(const std::vector<std::string>& stems, const Part& part) {
  std::vector<std::string> names;
  for (const std::string& stem : stems) {
    if (part.ranges.empty()) names.push_back(concat(stem, part.text));
    for (const Range& range : part.ranges) {
      for (std::uint64_t number = range.first; number <= range.last; ++number) {
        names.push_back(concat(stem, part.text, zero_filled(number, range.width)));
      }
    }
  }
  return names;
}

constexpr std::string_view decimal_digits = "0123456789";

// Names that differ in one number only.
struct Family {
  std::string_view prefix;
  std::string_view suffix;

  // The number in which `one` first differs from `other` is taken as the one that varies.
  static Family of(std::string_view one, std::string_view other) {
    const auto common =
        static_cast<std::size_t>(std::ranges::mismatch(one, other).in1 - one.begin());
    const std::size_t start = one.substr(0, common).find_last_not_of(decimal_digits) + 1;
    const std::size_t end = std::min(one.find_first_not_of(decimal_digits, start), one.size());
    return {one.substr(0, start), one.substr(end)};
  }

  // Returns an empty text if `name` is no member.
  std::string_view digits_of(std::string_view name) const {
    if (!name.starts_with(prefix)) return {};
    name.remove_prefix(prefix.size());
    if (!name.ends_with(suffix)) return {};
    name.remove_suffix(suffix.size());
    const bool is_number = name.find_first_not_of(decimal_digits) == npos;
    return is_number && parse_number<std::uint32_t>(name) ? name : std::string_view();
  }

  // How many of `names` are members that count up from the first one.
  std::size_t length_of_range(std::span<const std::string_view> names) const {
    const std::string_view first = digits_of(names.front());
    if (first.empty()) return 0;
    const std::uint64_t start = parse_number<std::uint32_t>(first).value_or(0);
    std::size_t length = 1;
    while (length < names.size() &&
           digits_of(names[length]) == zero_filled(start + length, first.size())) {
      ++length;
    }
    return length;
  }
};

}  // namespace

std::string_view take_host_pattern(std::string_view& list) {
  std::size_t end = 0;
  for (bool in_brackets = false; end < list.size() && (in_brackets || list[end] != ','); ++end) {
    if (list[end] == '[' || list[end] == ']') in_brackets = list[end] == '[';
  }
  const std::string_view pattern = list.substr(0, end);
  list.remove_prefix(std::min(list.size(), end + 1));
  return pattern;
}

std::vector<std::string> expand_host_pattern(std::string_view pattern) {
  const bool bracketed = pattern.starts_with('[') && pattern.ends_with(']');
  const std::string_view inside = bracketed ? pattern.substr(1, pattern.size() - 2) : pattern;
  if (is_ipv6_address(inside)) return {std::string{inside}};
  if (pattern.empty() || pattern.ends_with('@')) throw UsageError("a host name is missing");
  if (pattern.starts_with('-') || pattern.find("@-") != npos) {
    refuse(pattern, "starts with \"-\", which ssh would take for an option");
  }
  if (pattern.starts_with('+')) {
    refuse(pattern, "is not a relative name that upmi knows; write +n0, +n1 and so on");
  }
  std::vector<std::string> names{""};
  for (const Part& part : parse_parts(pattern)) names = extend(names, part);
  return names;
}

std::string abbreviate_hosts(std::span<const std::string_view> names, std::size_t width) {
  std::string best = concat(names.size(), names.size() == 1 ? " host" : " hosts");
  std::string text;
  std::optional<Family> open;  // The family whose bracket `text` has left open.
  const auto closing = [&] { return open ? concat(']', open->suffix) : ""; };
  while (!names.empty() && text.size() < width) {
    if (open && open->digits_of(names.front()).empty()) {
      text += closing();
      open.reset();
    }
    if (!text.empty()) text += ',';
    if (!open && names.size() > 1) {
      const Family family = Family::of(names[0], names[1]);
      if (!family.digits_of(names[0]).empty() && !family.digits_of(names[1]).empty()) {
        open = family;
        append(text, family.prefix, '[');
      }
    }
    const std::size_t length = open ? open->length_of_range(names) : 1;
    text += open ? open->digits_of(names.front()) : names.front();
    if (open && length > 1) append(text, '-', open->digits_of(names[length - 1]));
    names = names.subspan(length);
    std::string whole = concat(text, closing());
    if (!names.empty()) append(whole, " and ", names.size(), " more");
    if (whole.size() <= width) best = std::move(whole);
  }
  return best;
}

std::optional<std::size_t> relative_host_index(std::string_view name) {
  if (!starts_with_any(name, {"+n", "+N"})) return std::nullopt;
  return parse_number<std::size_t>(name.substr(2));
}

std::string host_key(std::string_view name) {
  const std::string_view host = without_user(name);
  return concat(name.substr(0, name.size() - host.size()), lower_case(host));
}

std::string short_host_key(std::string_view name) {
  const std::string_view host = without_user(name);
  const bool is_address = host.find_first_not_of("0123456789.") == npos;
  return host_key(is_address ? name : name.substr(0, name.find('.', name.size() - host.size())));
}

bool is_same_host(std::string_view one, std::string_view other) {
  return host_key(one) == host_key(other) || host_key(one) == short_host_key(other) ||
         host_key(other) == short_host_key(one);
}

bool is_this_host(std::string_view name) {
  const std::string key = host_key(name);
  const std::string own = host_name();
  return key == "localhost" || key == "127.0.0.1" || key == "::1" || key == host_key(own) ||
         key == short_host_key(own);
}

}  // namespace upmi
