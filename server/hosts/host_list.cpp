#include "server/hosts/host_list.hpp"

#include <algorithm>
#include <utility>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/text_file.hpp"

namespace upmi {

// One line of a host file, in the form of any launcher or scheduler.
struct HostLine {
  std::string_view entries;  // "a", "a:4" or "a:4,node[1-2]".
  int slots = 0;             // For entries that give none themselves.
  std::string_view user;
  int port = 0;
  std::vector<std::string> ignored;  // What it asks for that upmi cannot do.
};

namespace {

enum class Meaning : std::uint8_t { slots, most_slots, user, port, ignored };

// The settings of Hydra, Open MPI, LAM and Torque. Any other name is likely a typo.
constexpr std::pair<std::string_view, Meaning> settings[] = {
    {"slots cpu count np", Meaning::slots},
    {"max_slots max-slots slots_max slots-max", Meaning::most_slots},
    {"user username user_name user-name", Meaning::user},
    {"port", Meaning::port},
    {"ifhn binding gpus sockets cores boards", Meaning::ignored}};

int parse_slots(std::string_view text) {
  const auto slots = parse_number<int>(text);
  if (!slots || *slots < 0 || *slots > max_ranks) {
    throw UsageError(
        concat("slots must be a whole number from 0 to ", max_ranks, ", not ", quote(text, 80)));
  }
  return *slots == 0 ? no_room : *slots;
}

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
    const auto* setting = std::ranges::find_if(settings, [&](const auto& each) {
      return std::ranges::count(split(each.first, ' '), key) > 0;
    });
    if (!text.starts_with('=') || setting == std::end(settings)) {
      throw UsageError(concat("cannot understand ", quote(rest, 80),
                              "; write one host on a line, as HOST, HOST:4 or HOST slots=4"));
    }
    text = trim(text.substr(1));
    const std::string_view value = take_word(text);
    if (setting->second == Meaning::ignored) {
      line.ignored.push_back(key);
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

// `text` is trimmed, and has no comment.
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

// Where the ":4" of an entry starts. An IPv6 address needs brackets to be followed by one.
std::size_t find_slots(std::string_view entry) {
  const std::size_t bracket = entry.rfind(']');
  const std::size_t colon = entry.find(':', bracket == std::string_view::npos ? 0 : bracket);
  return colon == entry.rfind(':') ? colon : std::string_view::npos;
}

}  // namespace

const Host& relative_host(std::size_t index, const std::vector<Host>& pool) {
  if (index < pool.size()) return pool[index];
  if (pool.empty()) {
    throw UsageError(concat("+n", index,
                            " stands for a host of an allocation or of another host "
                            "file, and there is neither; write the host's name"));
  }
  throw UsageError(concat("+n", index, " counts from 0 among ",
                          describe(std::ssize(pool), Unit::host),
                          "; use a lower number, or the host's name"));
}

void HostList::add_list(std::string_view list, std::string_view origin) {
  at_place(concat(origin, ": "), [&] { add_entries({list}); });
}

void HostList::add_file_text(std::string_view text, std::string_view file_name, Empty empty) {
  const std::size_t mentions_before = mentions_.size();
  for_each_line(text, file_name, [&](std::string_view words, std::size_t number) {
    words = trim(words.substr(0, std::min(words.find('#'), words.find("//"))));
    if (words.empty()) return;
    const HostLine line = parse_host_line(words);
    add_entries(line);
    has_open_mpis_syntax_ |= line.slots != 0;
    for (const std::string& field : line.ignored) {
      if (!ignored_.insert(field).second) continue;
      notices_.push_back(concat(place_of_line(file_name, number), "ignoring ", field,
                                " here and on later lines, since upmi cannot honour it"));
    }
  });
  if (mentions_.size() == mentions_before && empty == Empty::refused) {
    throw UsageError(concat(printable(file_name), ": the file names no host"));
  }
}

void HostList::add_file(const std::string& path, Empty empty) {
  add_file_text(read_text_file(path), path, empty);
}

void HostList::add_default_file(const std::string& path, std::string_view origin, Empty empty) try {
  add_file(path, empty);
} catch (const UsageError& error) {
  throw UsageError(concat(error.what(), " (from ", origin, "; --hosts would replace it)"));
}

void HostList::add_entries(const HostLine& line) {
  std::string_view list = line.entries;
  bool after_a_name = false;
  do {
    const std::string_view entry = trim(take_host_pattern(list));
    if (entry.find('=', entry.find(':')) != std::string_view::npos) {
      throw UsageError(concat("cannot understand ", quote(entry, 80),
                              "; write HOST or HOST:4, with no other setting"));
    }
    const bool is_number = parse_number<unsigned>(entry).has_value();
    if (is_number && after_a_name) {
      throw UsageError(concat(quote(entry), " stands where a host should; write slots as HOST:",
                              entry, ", and several numbers as node[1,", entry, ']'));
    }
    after_a_name = !is_number;
    const std::size_t colon = find_slots(entry);
    const bool has_slots = colon != std::string_view::npos;
    if (has_slots && line.slots != 0) throw UsageError("slots is given twice");
    const int slots = has_slots ? parse_slots(entry.substr(colon + 1)) : line.slots;
    add_pattern(std::string(entry.substr(0, colon)), slots, line);
  } while (!trim(list).empty());
}

void HostList::add_pattern(std::string pattern, int slots, const HostLine& line) {
  int port = line.port;
  if (const auto index = relative_host_index(pattern)) {
    const Host host = pool_ ? relative_host(*index, pool_()) : relative_host(*index, {});
    pattern = line.user.empty() ? host.name : without_user(host.name);
    if (slots == 0) slots = host.slots;
    if (port == 0) port = host.port;
  }
  if (!line.user.empty()) {
    if (pattern.find('@') != std::string::npos) throw UsageError("the user is given twice");
    pattern = concat(line.user, '@', pattern);
  }
  for (std::string& name : expand_host_pattern(pattern)) add({std::move(name), slots, port});
}

void HostList::add(Host host) {
  if (mentions_.size() == max_host_mentions) {
    throw UsageError(concat("hosts are named more than the limit of ", max_host_mentions,
                            " times; write HOST:SLOTS instead of repeating them"));
  }
  const auto [entry, is_new] = positions_.try_emplace(host_key(host.name), hosts_.size());
  if (is_new && hosts_.size() == max_hosts) {
    throw UsageError(concat("there are more than the limit of ", max_hosts, " hosts"));
  }
  mentions_.push_back({entry->second, host.slots});
  if (is_new) return hosts_.push_back(std::move(host));

  Host& known = hosts_[entry->second];
  const int sum = ranks_for(known.slots) + ranks_for(host.slots);
  if (sum > max_ranks) {
    throw UsageError(concat("host ", quote(host.name), " has more than ", max_ranks, " slots"));
  }
  known.slots = sum == 0 ? no_room : sum;
  if (known.port != 0 && host.port != 0 && known.port != host.port) {
    throw UsageError(concat("host ", quote(host.name), " has port ", known.port,
                            " already; for two machines, make two names in ~/.ssh/config"));
  }
  known.port = std::max(known.port, host.port);
}

HostList HostList::with_default_slots(const std::function<int(const Host&)>& slots_of) const {
  HostList result = *this;
  for (auto& [index, slots] : result.mentions_) {
    Host& host = result.hosts_[index];
    if (host.slots == 0) slots = host.slots = slots_of(host);
  }
  return result;
}

HostList HostList::rewritten(const std::function<std::optional<Host>(Host)>& change) const {
  std::vector<std::optional<Host>> changed;
  changed.reserve(hosts_.size());
  for (const Host& host : hosts_) changed.push_back(change(host));
  HostList result;
  result.notices_ = notices_;
  result.has_open_mpis_syntax_ = has_open_mpis_syntax_;
  for (const auto& [index, slots] : mentions_) {
    std::optional<Host> host = changed[index];
    if (!host) continue;
    host->slots = slots;
    result.add(std::move(*host));
  }
  return result;
}

}  // namespace upmi
