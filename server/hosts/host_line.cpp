#include "server/hosts/host_line.hpp"

#include <algorithm>

#include "libupmi/base/text.hpp"
#include "server/hosts/text_file.hpp"
#include "server/job/spec.hpp"

namespace upmi {
namespace {

enum class Meaning : std::uint8_t { slots, most_slots, user, port, ignored };

// Hydra's, Open MPI's, LAM's and Torque's. Any other is likely a slip.
constexpr std::pair<std::string_view, Meaning> settings[] = {{"slots", Meaning::slots},
                                                             {"cpu", Meaning::slots},
                                                             {"count", Meaning::slots},
                                                             {"np", Meaning::slots},
                                                             {"max_slots", Meaning::most_slots},
                                                             {"max-slots", Meaning::most_slots},
                                                             {"slots_max", Meaning::most_slots},
                                                             {"slots-max", Meaning::most_slots},
                                                             {"user", Meaning::user},
                                                             {"username", Meaning::user},
                                                             {"user_name", Meaning::user},
                                                             {"user-name", Meaning::user},
                                                             {"ifhn", Meaning::ignored},
                                                             {"binding", Meaning::ignored},
                                                             {"port", Meaning::port},
                                                             {"gpus", Meaning::ignored},
                                                             {"sockets", Meaning::ignored},
                                                             {"cores", Meaning::ignored},
                                                             {"boards", Meaning::ignored}};

// Removes and returns the text before the first of `ends`, and drops the blanks after it.
std::string_view take_word(std::string_view& text, std::string_view ends = " \t") {
  const std::string_view word = text.substr(0, text.find_first_of(ends));
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(" \t", word.size())));
  return word;
}

bool is_digits(std::string_view word) {
  return !word.empty() && word.find_first_not_of("0123456789") == std::string_view::npos;
}

// MVAPICH writes "a:2:mlx5_0", with an adapter and perhaps its port. IPv6 has colons too, but an
// adapter's name has a letter past "f".
void take_adapter(HostLine& line) {
  std::string_view rest = line.entries;
  take_until(rest, ':');
  if (!is_digits(take_until(rest, ':')) || rest.find_first_of(",%[]=") != std::string_view::npos ||
      rest.find_first_not_of("0123456789abcdefABCDEF:.") == std::string_view::npos) {
    return;
  }
  line.entries.remove_suffix(rest.size() + 1);
  line.ignored.emplace_back("the network adapter");
}

// "a 2", which Grid Engine follows with a queue and a binding.
void take_bare_count(HostLine& line, std::string_view& text) {
  std::string_view rest = text;
  const std::string_view count = take_word(rest);
  if (!is_digits(count)) return;
  // "a: 2"
  if (line.entries.ends_with(':') && !line.entries.ends_with("::")) line.entries.remove_suffix(1);
  line.slots = parse_slots(count);
  text = rest;
  const std::string_view queue = take_word(rest);
  if (queue.find('@') == std::string_view::npos || queue.find('=') != std::string_view::npos)
    return;
  const std::string_view binding = take_word(rest);
  if (!binding.empty() && binding != "UNDEFINED" && binding != "<NULL>") {
    line.ignored.emplace_back("binding");
  }
  text = rest;
}

void take_settings(HostLine& line, std::string_view text) {
  int most = 0;
  while (!text.empty()) {
    const std::string_view rest = text;
    const std::string key = lower_case(take_word(text, " \t="));
    const auto* setting = std::find_if(std::begin(settings), std::end(settings),
                                       [&](const auto& each) { return each.first == key; });
    if (!text.starts_with('=') || setting == std::end(settings)) {
      throw UsageError(concat("cannot understand ", quote(rest, 80),
                              "; write one host on a line, as HOST, HOST:4 or HOST slots=4"));
    }
    text = trim(text.substr(1));
    const std::string_view value = take_word(text);
    if (setting->second == Meaning::ignored) {
      line.ignored.push_back(setting->first);
    } else if (setting->second == Meaning::user) {
      if (value.empty() || !line.user.empty()) throw UsageError("give one name for the user");
      line.user = value;
    } else if (setting->second == Meaning::port) {
      line.port = parse_number<std::uint16_t>(value).value_or(0);
      if (line.port == 0)
        throw UsageError(concat("port must be a number from 1 to 65535, not ", quote(value, 80)));
    } else {
      int& number = setting->second == Meaning::slots ? line.slots : most;
      if (number != 0) throw UsageError(concat(key, " is given twice"));
      number = parse_slots(value);
    }
  }
  if (most != 0 && line.slots > most) throw UsageError("slots is more than max_slots");
  if (line.slots == 0) line.slots = most;
}

}  // namespace

HostLine parse_host_line(std::string_view text) {
  HostLine line{take_word(text)};
  // As from "uniq -c", or a line break in the wrong place.
  if (is_digits(line.entries)) {
    throw UsageError(concat("the line starts with the number ", quote(line.entries, 80),
                            "; put the host first, as in HOST:4"));
  }
  take_adapter(line);
  take_bare_count(line, text);
  take_settings(line, text);
  return line;
}

int parse_slots(std::string_view text) {
  const auto slots = parse_number<int>(text);
  if (!slots || *slots < 0 || *slots > max_ranks) {
    throw UsageError(
        concat("slots must be a whole number from 0 to ", max_ranks, ", not ", quote(text, 80)));
  }
  return *slots == 0 ? no_room : *slots;
}

}  // namespace upmi
