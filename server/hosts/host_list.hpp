// The hosts that a user names in lists and host files.
#pragma once

#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "server/hosts/host_line.hpp"
#include "server/hosts/names.hpp"
#include "server/job/cluster.hpp"

namespace upmi {

// Counting repeats.
constexpr std::size_t max_host_mentions = std::size_t{1} << 22;

// Keeps hosts in the order of their first mention. Repeats add up, and one that gives no slots
// counts as one slot. Each method throws a UsageError that says where the fault is.
class HostList {
 public:
  enum class Empty : std::uint8_t { refused, allowed };

  void add(std::string name, int slots);
  // "a,b:4,node[01-16]". `origin` names the option or variable that it came from.
  void add_list(std::string_view list, std::string_view origin);
  void add_file_text(std::string_view text, std::string_view file_name,
                     Empty empty = Empty::refused);
  // Reads the file once, so it may be a pipe.
  void add_file(const std::string& path, Empty empty = Empty::refused);

  const std::vector<Host>& hosts() const { return hosts_; }
  // Places in hosts(), in the order in which they were named.
  const std::vector<int>& mentions() const { return mentions_; }
  // A line for each kind of field that was ignored.
  const std::vector<std::string>& notices() const { return notices_; }

 private:
  // Returns the fields that it ignored.
  std::vector<std::string_view> add_line(std::string_view text);
  void add_entries(const HostLine& line);

  std::vector<Host> hosts_;
  std::unordered_map<std::string, std::size_t> positions_;
  std::vector<int> mentions_;
  std::set<std::string_view> ignored_;
  std::vector<std::string> notices_;
};

}  // namespace upmi
