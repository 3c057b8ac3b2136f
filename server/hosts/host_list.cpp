#include "server/hosts/host_list.hpp"

#include <algorithm>
#include <utility>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/host_line.hpp"
#include "server/hosts/text_file.hpp"

namespace upmi {
namespace {

// Where the ":4" of an entry starts. An IPv6 address needs brackets to be followed by one.
std::size_t find_slots(std::string_view entry) {
  const std::size_t bracket = entry.rfind(']');
  const std::size_t colon = entry.find(':', bracket == std::string_view::npos ? 0 : bracket);
  return colon == entry.rfind(':') ? colon : std::string_view::npos;
}

}  // namespace

void HostList::add_list(std::string_view list, std::string_view origin) {
  try {
    add_entries({list});
  } catch (const UsageError& error) {
    throw UsageError(concat(origin, ": ", error.what()));
  }
}

void HostList::add_file_text(std::string_view text, std::string_view file_name, Empty empty) {
  const std::string name = printable(file_name);
  const std::size_t mentions_before = mentions_.size();
  for_each_line(text, file_name, [&](std::string_view line, std::size_t number) {
    for (const std::string_view field : add_line(line)) {
      if (!ignored_.insert(field).second) continue;
      notices_.push_back(concat(name, ':', number, ": ignoring ", field,
                                " here and on later lines, since upmi cannot honour it"));
    }
  });
  if (mentions_.size() == mentions_before && empty == Empty::refused) {
    throw UsageError(concat(name, ": the file names no host"));
  }
}

void HostList::add_file(const std::string& path, Empty empty) {
  add_file_text(read_text_file(path), path, empty);
}

std::vector<std::string_view> HostList::add_line(std::string_view text) {
  text = trim(take_until(text, '#'));
  if (text.empty()) return {};
  HostLine line = parse_host_line(text);
  add_entries(line);
  return std::move(line.ignored);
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
    std::string pattern(entry.substr(0, colon));
    if (!line.user.empty()) {
      if (pattern.find('@') != std::string::npos) throw UsageError("the user is given twice");
      pattern = concat(line.user, '@', pattern);
    }
    for (std::string& name : expand_host_pattern(pattern)) add(std::move(name), slots);
  } while (!trim(list).empty());
}

void HostList::add(std::string name, int slots) {
  if (mentions_.size() == max_host_mentions) {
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
    mentions_.push_back(static_cast<int>(known->second));
    return;
  }
  if (hosts_.size() == max_hosts) {
    throw UsageError(concat("there are more than the limit of ", max_hosts, " hosts"));
  }
  mentions_.push_back(static_cast<int>(hosts_.size()));
  positions_.emplace(name, hosts_.size());
  hosts_.push_back({std::move(name), slots});
}

}  // namespace upmi
