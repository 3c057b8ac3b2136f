#include "server/engine/looks.hpp"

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

std::uint32_t Looks::begin(Look look, Then then) {
  look.serial = ++serial_;
  under_way_.emplace(serial_, std::pair(look.view, std::move(then)));
  outbox_.down.emplace_back(std::move(look));
  return serial_;
}

void Looks::hear(Sighting sighting) {
  auto look = under_way_.extract(sighting.serial);
  if (look.empty()) return;
  const auto& [view, then] = look.mapped();
  add_silent_ranks(sighting, view);
  sighting.where.settle();
  then(std::move(sighting));
}

void Looks::add_silent_ranks(Sighting& sighting, const View& view) const {
  if (sighting.silent_hosts.empty()) return;
  std::map<int, Members> by_host;
  for (const auto& [id, nspace] : roster_.namespaces) {
    for (int rank = 0; rank < nspace.size(); ++rank) {
      const int host = nspace.plan.placement.host_of(rank);
      if (sighting.silent_hosts.contains(host) && view.includes({id, rank})) {
        by_host[host].add({id, rank});
      }
    }
  }
  // A spare host that is lost stays silent for good.
  if (by_host.empty()) sighting.silent_hosts = {};
  constexpr std::size_t most_named = 16;
  std::string names;
  std::size_t named = 0;
  for (auto& [host, ranks] : by_host) {
    const bool known = host < std::ssize(host_names_);
    const std::string name = known ? host_names_[host] : concat("host ", host);
    if (++named <= most_named) append(names, names.empty() ? "" : ", ", printable(name));
    sighting.where.add({.activity = Activity::silent, .host = name, .ranks = std::move(ranks)});
  }
  if (named > most_named) append(names, " and ", named - most_named, " more hosts");
  if (named > 1) sighting.where.note({"silent", "no answer came from " + names});
}

void Looks::announce(News news) {
  if (!possible_) return print(std::move(news), {});
  begin({.passive = passive_}, [this, news = std::move(news)](Sighting sighting) {
    if (announcing_ && news.still_holds() && !is_usual_ending(sighting.where, news.awaited)) {
      print(news, std::move(sighting.where));
    }
  });
}

void Looks::print(News news, Whereabouts where) {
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
