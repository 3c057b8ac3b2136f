#include "server/recovery/lineup.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "libupmi/base/text.hpp"

namespace upmi::recovery {
namespace {

std::string shown(const Host& host) { return printable(without_user(host.name)); }

std::string replacement_note(const Host& spare, const Host& replaced, std::string_view what) {
  return concat(shown(spare), " replaces ", shown(replaced), ", which ", what);
}

}  // namespace

Lineup Lineup::with_spares(const std::vector<Host>& hosts, const Job& job) {
  Lineup lineup;
  lineup.first_host_ = 1;
  for (int number = 1; number <= std::ssize(hosts); ++number) {
    const int ranks = job.placement.count_on(number);
    const int slots = job.slots.at(number);
    lineup.seats_.push_back({{hosts[number - 1], slots}, number, ranks, slots, ranks > 0});
  }
  return lineup;
}

Lineup Lineup::fixed(const Job& job) {
  Lineup lineup;
  for (int number = 0; number < std::ssize(job.machine_names); ++number) {
    lineup.seats_.push_back(
        {.member = {{job.machine_names[number]}}, .first_number = number, .is_needed = true});
  }
  return lineup;
}

void Lineup::drop(Dropout dropout) {
  std::optional<Dropout>& first = seats_.at(dropout.host - first_host_).dropout;
  if (!first) first = std::move(dropout);
}

void Lineup::blame(std::string_view label) {
  times_blamed_ = label == blamed_ ? times_blamed_ + 1 : 1;
  blamed_ = label;
}

// A host for which the user gave no slots takes any number of ranks.
bool Lineup::Seat::suits(const Member& other) const {
  return other.host.slots == 0 || other.slots >= std::min(ranks, slots);
}

// The spare's own seat is left marked for removal.
std::optional<Lineup::Member> Lineup::take_spare(const Seat& seat) {
  for (Seat& other : seats_) {
    if (other.is_needed || other.dropout || !seat.suits(other.member)) continue;
    other.dropout.emplace();
    return other.member;
  }
  return std::nullopt;
}

std::optional<Lineup::Member> Lineup::take_from_bench(const Seat& seat) {
  const auto found = std::ranges::find_if(bench_, std::bind_front(&Seat::suits, &seat));
  if (found == bench_.end()) return std::nullopt;
  Member member = std::move(*found);
  bench_.erase(found);
  return member;
}

Substitutions Lineup::settle() {
  Substitutions done;
  for (const Seat& seat : seats_) {
    if (seat.is_needed || !seat.dropout) continue;
    done.notes.push_back(concat("going on without the spare host ", shown(seat.member.host),
                                ", which ", seat.dropout->what));
  }
  // Dropouts get the spares first, since a host that has the blame can still be tried again.
  for (Seat& seat : seats_) {
    if (!seat.is_needed || !seat.dropout) continue;
    const Dropout dropout = std::move(*seat.dropout);
    seat.dropout.reset();
    std::optional<Member> spare = take_spare(seat);
    if (!spare) spare = take_from_bench(seat);
    if (!spare) return {{}, shortage_in(seat, dropout)};
    done.notes.push_back(replacement_note(spare->host, seat.member.host, dropout.what));
    seat.member = std::move(*spare);
  }
  for (Seat& seat : seats_) {
    if (times_blamed_ < 2 || !seat.is_needed || without_user(seat.member.host.name) != blamed_)
      continue;
    std::optional<Member> spare = take_spare(seat);
    if (!spare) continue;
    done.notes.push_back(replacement_note(spare->host, seat.member.host, "has failed twice"));
    bench_.push_back(std::exchange(seat.member, std::move(*spare)));
    times_blamed_ = 0;
  }
  std::erase_if(seats_, [](const Seat& seat) { return seat.dropout.has_value(); });
  return done;
}

Cause Lineup::shortage_in(const Seat& seat, const Dropout& dropout) const {
  const bool has_small_spare = std::ranges::any_of(
      seats_, [](const Seat& each) { return !each.is_needed && !each.dropout; });
  std::string text = concat(shown(seat.member.host), ' ', dropout.what);
  if (has_small_spare) {
    append(text, ", and no spare host has the ", std::min(seat.ranks, seat.slots),
           " slots that it needs; give the spares as many slots as the other hosts");
  } else if (first_host_ > 0) {
    text +=
        ", and no spare host is left that can be used; a spare is a further host that the ranks do "
        "not need";
  }
  return {dropout.kind, 1, std::move(text), std::string(without_user(seat.member.host.name))};
}

std::vector<Host> Lineup::hosts() const {
  std::vector<Host> hosts;
  hosts.reserve(seats_.size());
  for (const Seat& seat : seats_) hosts.push_back(seat.member.host);
  return hosts;
}

Job Lineup::renumber(Job job) const {
  std::vector<int> new_numbers(job.slots.size());
  job.slots.resize(first_host_);
  for (const Seat& seat : seats_) {
    new_numbers.at(seat.first_number) = static_cast<int>(job.slots.size());
    job.slots.push_back(seat.slots);
  }
  job.placement.move_ranks(new_numbers);
  return job;
}

}  // namespace upmi::recovery
