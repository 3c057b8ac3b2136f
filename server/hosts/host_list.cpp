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

void HostList::add_default_file(const std::string& path, std::string_view origin, Empty empty) {
  try {
    add_file(path, empty);
  } catch (const UsageError& error) {
    throw UsageError(concat(error.what(), " (from ", origin, "; --hosts would replace it)"));
  }
}

std::vector<std::string_view> HostList::add_line(std::string_view text) {
  text = trim(text.substr(0, std::min(text.find('#'), text.find("//"))));
  if (text.empty()) return {};
  HostLine line = parse_host_line(text);
  add_entries(line);
  has_open_mpis_syntax_ |= line.slots != 0;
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
