// Merging places. whereabouts_text.cpp has the words for them.
#include "server/job/whereabouts.hpp"

#include <algorithm>

#include "libupmi/base/text.hpp"

namespace upmi {
namespace {

auto all_but_frames(const Place& place) {
  return std::tie(place.activity, place.call, place.other_thread, place.pid);
}

bool may_merge(const Place& one, const Place& other) {
  return all_but_frames(one) == all_but_frames(other) && (one.pid == 0 || one.ranks == other.ranks);
}

std::int64_t count(const Members& members) {
  std::int64_t ranks = 0;
  for (const auto& each : members) ranks += each.second.size();
  return ranks;
}

void bound_ranges(Place& place) {
  const std::int64_t all = place.size();
  place.ranks.keep_ranges(Whereabouts::most_ranges);
  place.unlisted = all - count(place.ranks);
}

void absorb(Place& into, const Place& from) {
  if (into.host != from.host) into.host.clear();
  into.ranks.add(from.ranks);
  into.unlisted += from.unlisted;
  bound_ranges(into);
}

}  // namespace

std::int64_t Place::size() const { return count(ranks) + unlisted; }

bool reads_alike(const StackFrame& one, const StackFrame& other) {
  const auto words = [](const StackFrame& frame) {
    return std::tie(frame.function, frame.module, frame.file, frame.line);
  };
  return words(one) == words(other) && (!one.function.empty() || one.address == other.address);
}

void Whereabouts::add(Place place) {
  const auto is_same = [&](const Place& each) {
    return may_merge(each, place) && each.frames == place.frames;
  };
  auto same = std::ranges::find_if(places, is_same);
  if (same == places.end() && places.size() >= most_places && !place.frames.empty()) {
    note({"places", concat("there are more than ", most_places, " places, so some have no stack; ",
                           "ask for fewer ranks, as with upmi where --ranks 0")});
    place.frames.clear();
    same = std::ranges::find_if(places, is_same);
  }
  if (same != places.end()) return absorb(*same, place);
  bound_ranges(place);
  places.push_back(std::move(place));
}

void Whereabouts::add(Whereabouts other) {
  for (Place& place : other.places) add(std::move(place));
  for (Remark& remark : other.notes) note(std::move(remark));
}

void Whereabouts::note(Remark remark) {
  if (std::ranges::count(notes, remark.topic, &Remark::topic) == 0) {
    notes.push_back(std::move(remark));
  }
}

void Whereabouts::settle() {
  std::vector<Place> settled;
  for (Place& place : places) {
    const auto same = std::ranges::find_if(settled, [&](const Place& each) {
      return may_merge(each, place) && std::ranges::equal(each.frames, place.frames, reads_alike);
    });
    if (same == settled.end()) {
      settled.push_back(std::move(place));
      continue;
    }
    absorb(*same, place);
    for (std::size_t i = 0; i < place.frames.size(); ++i) {
      if (same->frames[i].address != place.frames[i].address) same->frames[i].address = 0;
    }
  }
  // Ranks that are listed one by one come in order.
  const auto order = [](const Place& place) {
    const bool listed = place.pid != 0;
    return std::tuple(!listed && place.other_thread, place.size(),
                      listed ? Activity{} : place.activity, place.ranks, place.other_thread);
  };
  std::ranges::stable_sort(settled, {}, order);
  places = std::move(settled);
}

}  // namespace upmi
