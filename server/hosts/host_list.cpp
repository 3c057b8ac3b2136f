#include "server/hosts/host_list.hpp"

#include <algorithm>
#include <utility>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"

namespace upmi {
namespace {

constexpr std::string_view blanks = " \t";
constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";

int parse_slots(std::string_view text) {
  const auto slots = parse_number<int>(text);
  if (!slots || *slots < 1 || *slots > max_ranks) {
    throw UsageError(
        concat("slots must be a whole number from 1 to ", max_ranks, ", not ", quote(text, 80)));
  }
  return *slots;
}

// Removes and returns the text before the first of `ends`, and drops the blanks after it.
std::string_view take_word(std::string_view& text, std::string_view ends) {
  const std::string_view word = text.substr(0, text.find_first_of(ends));
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(blanks, word.size())));
  return word;
}

// A line ends in LF, CRLF or CR.
std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  if (text.starts_with('\r')) text.remove_prefix(1);
  if (text.starts_with('\n')) text.remove_prefix(1);
  return line;
}

// The slots that Open MPI's "slots=4 max_slots=8" gives, or 0.
int parse_settings(std::string_view text) {
  int slots = 0;
  int most = 0;
  while (!text.empty()) {
    const std::string_view rest = text;
    const std::string_view key = take_word(text, " \t=");
    const bool is_most = key == "max_slots" || key == "max-slots";
    if (!text.starts_with('=') || (key != "slots" && !is_most)) {
      throw UsageError(concat("cannot understand ", quote(rest, 80),
                              "; write one host on a line, as HOST, HOST:4 or HOST slots=4"));
    }
    text = trim(text.substr(1));
    const int value = parse_slots(take_word(text, blanks));
    int& setting = is_most ? most : slots;
    if (setting != 0) throw UsageError(concat(key, " is given twice"));
    setting = value;
  }
  if (most != 0 && slots > most) throw UsageError("slots is more than max_slots");
  return slots != 0 ? slots : most;
}

// Where the ":4" of an entry starts. An IPv6 address needs brackets to be followed by one.
std::size_t find_slots(std::string_view entry) {
  const std::size_t bracket = entry.rfind(']');
  const std::size_t colon = entry.find(':', bracket == std::string_view::npos ? 0 : bracket);
  return colon == entry.rfind(':') ? colon : std::string_view::npos;
}

}  // namespace

void HostList::add_list(std::string_view list, std::string_view origin) {
  try {
    add_entries(list, 0);
  } catch (const UsageError& error) {
    throw UsageError(concat(origin, ": ", error.what()));
  }
}

void HostList::add_file_text(std::string_view text, std::string_view file_name) {
  const std::string name = printable(file_name);
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    throw UsageError(concat(name, ":1: the file is in UTF-16; save it as UTF-8 or ASCII"));
  }
  const std::size_t mentions_before = mentions_;
  for (std::size_t number = 1; !text.empty(); ++number) {
    try {
      add_line(take_line(text));
    } catch (const UsageError& error) {
      throw UsageError(concat(name, ':', number, ": ", error.what()));
    }
  }
  if (mentions_ == mentions_before) throw UsageError(concat(name, ": the file names no host"));
}

void HostList::add_file(const std::string& path) {
  try {
    add_file_text(read_file(path, max_host_file_size), path);
  } catch (const SystemError& error) {
    if (error.number != EFBIG) throw UsageError(error.what());
    throw UsageError(concat(printable(path), ": the file is larger than the limit of ",
                            max_host_file_size >> 20, " MiB"));
  }
}

void HostList::add_line(std::string_view line) {
  // On any line, since files get concatenated.
  if (line.starts_with(byte_order_mark)) line.remove_prefix(byte_order_mark.size());
  line = trim(take_until(line, '#'));
  if (line.empty()) return;
  const std::string_view entries = take_word(line, blanks);
  add_entries(entries, parse_settings(line));
}

void HostList::add_entries(std::string_view list, int line_slots) {
  do {
    const std::string_view entry = trim(take_host_pattern(list));
    if (entry.find('=', entry.find(':')) != std::string_view::npos) {
      throw UsageError(concat("cannot understand ", quote(entry, 80),
                              "; write HOST or HOST:4, with no other setting"));
    }
    const std::size_t colon = find_slots(entry);
    if (colon != std::string_view::npos && line_slots != 0)
      throw UsageError("slots is given twice");
    const int slots =
        colon == std::string_view::npos ? line_slots : parse_slots(entry.substr(colon + 1));
    for (std::string& name : expand_host_pattern(entry.substr(0, colon))) {
      add(std::move(name), slots);
    }
  } while (!trim(list).empty());
}

void HostList::add(std::string name, int slots) {
  if (++mentions_ > max_host_mentions) {
    throw UsageError(concat("hosts are named more than the limit of ", max_host_mentions,
                            " times; write HOST:SLOTS instead of repeating them"));
  }
  if (const auto known = positions_.find(name); known != positions_.end()) {
    int& total = hosts_[known->second].slots;
    const int sum = std::max(total, 1) + std::max(slots, 1);
    if (sum > max_ranks) {
      throw UsageError(concat("host ", quote(name), " has more than ", max_ranks, " slots"));
    }
    total = sum;
    return;
  }
  if (hosts_.size() == max_hosts) {
    throw UsageError(concat("there are more than the limit of ", max_hosts, " hosts"));
  }
  positions_.emplace(name, hosts_.size());
  hosts_.push_back({std::move(name), slots});
}

std::string format_host_file(std::span<const Host> hosts) {
  std::string text;
  for (const Host& host : hosts) {
    append(text, host.name, host.slots == 0 ? "" : concat(" slots=", host.slots), '\n');
  }
  return text;
}

}  // namespace upmi
