#include "server/engine/stack_queries.hpp"

#include <algorithm>

#include "libupmi/base/text.hpp"

namespace upmi::engine {
namespace {

bool is_held_up(const Place& place) {
  return place.activity == Activity::stopped || place.activity == Activity::silent;
}

// Ranks finish their work at different times, and the early ones wait in MPI_Finalize.
bool is_usual_ending(const Whereabouts& where, const Members& awaited) {
  const auto is_awaited = [&](const Place& place) {
    if (place.ranks.empty() || place.ranks.begin()->second.empty()) return false;
    const auto& [nspace, ranks] = *place.ranks.begin();
    return awaited.contains({nspace, ranks.ranges().front().first});
  };
  const auto finalizes = [&](const Place& place) {
    return place.call == "MPI_Finalize" || place.call == "MPI_Session_finalize";
  };
  const auto waits_elsewhere = [&](const Place& place) {
    return place.activity == Activity::waiting && !finalizes(place) && !is_awaited(place);
  };
  return !awaited.empty() && std::ranges::any_of(where.places, finalizes) &&
         std::ranges::none_of(where.places, waits_elsewhere) &&
         std::ranges::none_of(where.places, is_held_up);
}

}  // namespace

std::uint32_t StackQueries::begin(StackQuery query, Then then) {
  query.serial = ++serial_;
  under_way_.emplace(serial_, std::pair(query.view, std::move(then)));
  outbox_.down.emplace_back(std::move(query));
  return serial_;
}

void StackQueries::hear(StackReport report) {
  auto query = under_way_.extract(report.serial);
  if (query.empty()) return;
  const auto& [view, then] = query.mapped();
  add_silent_ranks(report, view);
  report.where.settle();
  then(std::move(report));
}

void StackQueries::add_silent_ranks(StackReport& report, const View& view) const {
  if (report.silent_hosts.empty()) return;
  std::map<int, Members> by_host;
  for (const auto& [id, nspace] : roster_.namespaces) {
    for (int rank = 0; rank < nspace.size(); ++rank) {
      const int host = nspace.plan.placement.host_of(rank);
      if (report.silent_hosts.contains(host) && view.includes({id, rank})) {
        by_host[host].add({id, rank});
      }
    }
  }
  // A spare host that is lost stays silent for good.
  if (by_host.empty()) report.silent_hosts = {};
  constexpr std::size_t most_named = 16;
  std::string names;
  std::size_t named = 0;
  for (auto& [host, ranks] : by_host) {
    const bool known = host < std::ssize(host_names_);
    const std::string name = known ? host_names_[host] : concat("host ", host);
    if (++named <= most_named) append(names, names.empty() ? "" : ", ", printable(name));
    report.where.add({.activity = Activity::silent, .host = name, .ranks = std::move(ranks)});
  }
  if (named > most_named) append(names, " and ", named - most_named, " more hosts");
  if (named > 1) report.where.note({"silent", "no answer came from " + names});
}

void StackQueries::announce(News news) {
  if (!possible_) return print(std::move(news), {});
  begin({.passive = passive_}, [this, news = std::move(news)](StackReport report) {
    if (announcing_ && news.still_holds() && !is_usual_ending(report.where, news.awaited)) {
      print(news, std::move(report.where));
    }
  });
}

void StackQueries::print(News news, Whereabouts where) {
  outbox_.actions.emplace_back(Notice{std::move(news.headline)});
  // A rank that is alone in its place gets one line, not two.
  for (std::string& detail : news.details) {
    const auto own = std::ranges::find_if(where.places, [&](const Place& place) {
      return detail.starts_with(describe_ranks(place) + ": ");
    });
    if (own != where.places.end()) {
      const std::string position = describe_position(*own, {});
      if (!position.empty()) append(detail, "; in ", position);
      where.places.erase(own);
    }
    outbox_.actions.emplace_back(Notice{"  " + detail});
  }
  for (std::string& line : describe_briefly(where)) {
    outbox_.actions.emplace_back(Notice{std::move(line)});
  }
}

}  // namespace upmi::engine
