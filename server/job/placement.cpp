#include "server/job/placement.hpp"

#include <algorithm>

#include "libupmi/base/text.hpp"

namespace upmi {
namespace {

// MPICH 4 fails on a reply of more than 1,023 bytes.
constexpr std::size_t max_mapping_size = 990;

std::int64_t ranks_in(const Block& block) {
  return std::int64_t{block.host_count} * block.ranks_per_host;
}

std::int64_t ranks_in(const std::vector<Block>& blocks) {
  std::int64_t total = 0;
  for (const Block& block : blocks) total += ranks_in(block);
  return total;
}

void deal(std::vector<Block>& blocks, int host, int ranks) {
  if (!blocks.empty() && blocks.back().ranks_per_host == ranks &&
      blocks.back().first_host + blocks.back().host_count == host) {
    ++blocks.back().host_count;
  } else {
    blocks.push_back({host, 1, ranks});
  }
}

// How many of the first `limit` ranks of one pass over `blocks` go to `host`.
std::int64_t share_of(const std::vector<Block>& blocks, int host, std::int64_t limit) {
  std::int64_t share = 0;
  for (const Block& block : blocks) {
    const std::int64_t place = host - block.first_host;
    if (place >= 0 && place < block.host_count) {
      share +=
          std::clamp<std::int64_t>(limit - place * block.ranks_per_host, 0, block.ranks_per_host);
    }
    limit -= ranks_in(block);
  }
  return share;
}

// Spells out the first `ranks` ranks, exactly.
std::optional<std::string> spell(const std::vector<Block>& blocks, std::int64_t ranks) {
  std::string text = "(vector";
  const auto add = [&](std::int64_t host, std::int64_t hosts, std::int64_t each) {
    if (hosts == 0 || each == 0) return;
    append(text, ",(", host, ',', hosts, ',', each, ')');
    ranks -= hosts * each;
  };
  for (std::size_t i = 0; ranks > 0; ++i) {
    const Block& block = blocks[i % blocks.size()];
    const auto full = std::min<std::int64_t>(block.host_count, ranks / block.ranks_per_host);
    add(block.first_host, full, block.ranks_per_host);
    if (full < block.host_count) add(block.first_host + full, 1, ranks);
    if (text.size() >= max_mapping_size) return std::nullopt;
  }
  return text + ')';
}

}  // namespace

void Placement::append(int host, int ranks) {
  // Ranks that come one at a time still make few blocks, and so a mapping that is short enough.
  if (!rounds.empty() && rounds.back().first_host + rounds.back().host_count - 1 == host) {
    const int earlier = rounds.back().ranks_per_host;
    if (--rounds.back().host_count == 0) rounds.pop_back();
    deal(rounds, host, earlier + ranks);
  } else {
    deal(rounds, host, ranks);
  }
  size += ranks;
}

void Placement::move_ranks(std::span<const int> new_hosts) {
  Placement moved;
  for (const Block& block : rounds) {
    for (int i = 0; i < block.host_count; ++i)
      moved.append(new_hosts[block.first_host + i], block.ranks_per_host);
  }
  rounds = std::move(moved.rounds);
}

bool Placement::is_valid(int hosts) const {
  const auto fits = [&](const Block& block) {
    return block.first_host >= 0 && block.host_count > 0 &&
           block.host_count <= hosts - block.first_host && block.ranks_per_host > 0 &&
           ranks_in(block) <= std::int64_t{2} * max_ranks;
  };
  return size > 0 && size <= max_ranks && !rounds.empty() && std::ranges::all_of(rounds, fits);
}

int Placement::host_of(int rank) const {
  std::int64_t rest = rank % std::max<std::int64_t>(ranks_in(rounds), 1);
  for (const Block& block : rounds) {
    if (rest < ranks_in(block)) {
      return block.first_host + static_cast<int>(rest / block.ranks_per_host);
    }
    rest -= ranks_in(block);
  }
  return 0;
}

int Placement::count_on(int host) const {
  const std::int64_t period = std::max<std::int64_t>(ranks_in(rounds), 1);
  return static_cast<int>(size / period * share_of(rounds, host, period) +
                          share_of(rounds, host, size % period));
}

std::vector<int> Placement::ranks_on(int host) const {
  std::vector<int> ranks;
  const auto count = static_cast<std::size_t>(count_on(host));
  std::int64_t start = 0;
  for (std::size_t i = 0; ranks.size() < count; ++i) {
    const Block& block = rounds[i % rounds.size()];
    const std::int64_t place = host - block.first_host;
    if (place >= 0 && place < block.host_count) {
      for (int n = 0; n < block.ranks_per_host && ranks.size() < count; ++n) {
        ranks.push_back(static_cast<int>(start + place * block.ranks_per_host + n));
      }
    }
    start += ranks_in(block);
  }
  return ranks;
}

std::vector<int> Placement::hosts() const {
  std::vector<int> found;
  std::int64_t left = size;
  for (const Block& block : rounds) {
    for (int i = 0; i < block.host_count && left > 0; ++i, left -= block.ranks_per_host) {
      found.push_back(block.first_host + i);
    }
  }
  std::sort(found.begin(), found.end());
  found.erase(std::unique(found.begin(), found.end()), found.end());
  return found;
}

std::optional<std::string> Placement::mapping() const {
  // A mapping counts only the hosts that have ranks, from 0.
  const std::vector<int> used = hosts();
  std::vector<Block> blocks = rounds;
  for (Block& block : blocks) {
    block.first_host =
        static_cast<int>(std::ranges::lower_bound(used, block.first_host) - used.begin());
  }
  // Most readers repeat a short mapping, but Intel MPI does not: that form is the second choice.
  if (auto whole = spell(blocks, size)) return whole;
  return spell(blocks, std::min<std::int64_t>(size, ranks_in(blocks)));
}

Placement place(int size, std::span<const int> slots, const Layout& layout, int first_host) {
  const int hosts = static_cast<int>(slots.size());
  if (hosts == 1) return {size, {{first_host, 1, size}}};
  std::vector<int> room = capacities(slots, layout);
  const auto all_equal = [](const auto& numbers, int to) {
    return std::all_of(numbers.begin(), numbers.end(), [&](int number) { return number == to; });
  };
  if (layout.map_by == MapBy::node && all_equal(room, room.front())) {
    return {size, {{first_host, std::min(hosts, size), 1}}};
  }
  if (layout.ranks_per_host == 0 && all_equal(slots, 0)) {
    for (int host = 0; host < hosts; ++host) {
      room[host] = size / hosts + (host < size % hosts ? 1 : 0);
    }
  }

  Placement placement{size, {}};
  int left = size;
  while (left > 0 && !all_equal(room, 0)) {
    for (int host = 0; host < hosts; ++host) {
      const int ranks = std::min({room[host], left, layout.map_by == MapBy::node ? 1 : left});
      if (ranks == 0) continue;
      deal(placement.rounds, first_host + host, ranks);
      room[host] -= ranks;
      left -= ranks;
    }
  }
  return placement;
}

std::vector<int> capacities(std::span<const int> slots, const Layout& layout) {
  std::vector<int> result;
  for (const int given : slots) {
    result.push_back(layout.ranks_per_host > 0 ? layout.ranks_per_host : std::max(given, 1));
  }
  return result;
}

int slot_total(std::span<const int> slots, const Layout& layout) {
  std::int64_t total = 0;
  for (const int room : capacities(slots, layout)) total += room;
  return static_cast<int>(std::min<std::int64_t>(total, max_ranks + 1));
}

}  // namespace upmi
