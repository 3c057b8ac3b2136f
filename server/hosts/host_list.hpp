// The hosts that a user names in lists and host files.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "server/hosts/names.hpp"
#include "server/job/cluster.hpp"

namespace upmi {

constexpr std::size_t max_host_file_size = std::size_t{32} << 20;
// Counting repeats, which cost time although they take no room.
constexpr std::size_t max_host_mentions = std::size_t{1} << 22;

// Keeps hosts in the order of their first mention. Repeats add up, and one that gives no slots
// counts as one slot. Each method throws a UsageError that says where the fault is.
class HostList {
 public:
  // "a,b:4,node[01-16]". `origin` names the option or variable that it came from.
  void add_list(std::string_view list, std::string_view origin);
  // Lines of Hydra's ("a:4"), Open MPI's ("a slots=4") or PBS's (one for each slot) form.
  void add_file_text(std::string_view text, std::string_view file_name);
  // Reads the file once, so it may be a pipe.
  void add_file(const std::string& path);

  const std::vector<Host>& hosts() const { return hosts_; }

 private:
  void add_line(std::string_view line);
  void add_entries(std::string_view list, int line_slots);
  void add(std::string name, int slots);

  std::vector<Host> hosts_;
  std::unordered_map<std::string, std::size_t> positions_;
  std::size_t mentions_ = 0;
};

// A host file that reads back as these hosts.
std::string format_host_file(std::span<const Host> hosts);

}  // namespace upmi
