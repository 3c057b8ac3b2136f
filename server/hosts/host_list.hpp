// The hosts that a user names in lists and host files.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "server/hosts/names.hpp"
#include "server/job/cluster.hpp"

namespace upmi {

// The slots of a host that is given 0, and so gets no rank. A count of 0 means that none is given.
constexpr int no_room = -1;

// How many ranks a host with these slots takes in one round.
constexpr int ranks_for(int slots) { return slots == no_room ? 0 : slots == 0 ? 1 : slots; }

struct HostLine;

// Counting repeats.
constexpr std::size_t max_host_mentions = std::size_t{1} << 22;

// Gives the hosts that "+n0", "+n1" and so on stand for. It is called only for such a name.
using HostPool = std::function<const std::vector<Host>&()>;

// Throws UsageError if the pool has no host of that index.
const Host& relative_host(std::size_t index, const std::vector<Host>& pool);

// Keeps hosts in the order of their first mention. Repeats add up, and one that gives no slots
// counts as one slot. Each method throws a UsageError that says where the fault is.
class HostList {
 public:
  enum class Empty : std::uint8_t { refused, allowed };

  HostList() = default;
  explicit HostList(HostPool pool) : pool_(std::move(pool)) {}

  void add(Host host);
  // "a,b:4,node[01-16]". `origin` names the option or variable that it came from.
  void add_list(std::string_view list, std::string_view origin);
  void add_file_text(std::string_view text, std::string_view file_name,
                     Empty empty = Empty::refused);
  // Reads the file once, so it may be a pipe.
  void add_file(const std::string& path, Empty empty = Empty::refused);
  // The same for a file that the variable or parameter `origin` names.
  void add_default_file(const std::string& path, std::string_view origin,
                        Empty empty = Empty::refused);

  // A copy in which `change` has replaced each host, or dropped it by returning nullopt. Each
  // mention keeps its slots.
  HostList rewritten(const std::function<std::optional<Host>(Host)>& change) const;
  // A copy in which each host that was given no slots has those of `slots_of`.
  HostList with_default_slots(const std::function<int(const Host&)>& slots_of) const;

  // A host that was given 0 slots has `no_room`.
  const std::vector<Host>& hosts() const { return hosts_; }
  // In the order in which the hosts were named, each with the slots that it was given there.
  const std::deque<HostChoice>& mentions() const { return mentions_; }
  bool has_repeats() const { return mentions_.size() > hosts_.size(); }
  // Whether a line has a count such as "slots=2", which Hydra would not read.
  bool has_open_mpis_syntax() const { return has_open_mpis_syntax_; }
  // A line for each kind of field that was ignored.
  const std::vector<std::string>& notices() const { return notices_; }

 private:
  void add_entries(const HostLine& line);
  void add_pattern(std::string pattern, int slots, const HostLine& line);

  HostPool pool_;
  std::vector<Host> hosts_;
  std::unordered_map<std::string, int> positions_;  // By host_key().
  std::deque<HostChoice> mentions_;
  bool has_open_mpis_syntax_ = false;
  std::set<std::string> ignored_;
  std::vector<std::string> notices_;
};

}  // namespace upmi
