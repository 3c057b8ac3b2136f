#include "server/engine/names.hpp"

#include <algorithm>

#include "server/engine/limits.hpp"

namespace upmi::engine {

Answer Names::publish(const Request& request, const Publish& wanted) {
  std::size_t bytes = 0;
  for (const Name& name : wanted.names) {
    if (!wanted.may_repeat && entries_.contains(name.key)) return request.answer(Outcome::taken);
    bytes += name.value.size();
  }
  if (entries_.size() + wanted.names.size() > limits::published_names ||
      bytes_ + bytes > limits::published_bytes) {
    return request.answer(Outcome::refused, "too_many_names");
  }
  bytes_ += bytes;
  for (Name name : wanted.names) {
    name.publisher = request.asker;
    entries_.emplace(name.key, Entry{name, wanted.persistence});
  }
  return request.answer(Outcome::done);
}

std::optional<Answer> Names::look_up(const Request& request, const Lookup& wanted) {
  const auto is_published = [&](const std::string& key) { return entries_.contains(key); };
  const auto published = static_cast<std::size_t>(std::ranges::count_if(wanted.keys, is_published));
  if (published < std::min(wanted.awaited, wanted.keys.size())) return std::nullopt;

  Answer answer = request.answer(published > 0 ? Outcome::done : Outcome::not_found);
  for (const std::string& key : wanted.keys) {
    if (!is_published(key)) continue;
    const auto oldest = entries_.lower_bound(key);
    answer.names.push_back(oldest->second.name);
    if (oldest->second.persistence == Persistence::first_read) erase(oldest);
  }
  return answer;
}

Answer Names::unpublish(const Request& request, const Unpublish& wanted) {
  if (wanted.keys.empty()) {
    erase_if([&](const Entry& entry) { return entry.name.publisher == request.asker; });
  }
  Outcome outcome = Outcome::done;
  for (const std::string& key : wanted.keys) {
    if (entries_.contains(key)) {
      erase(entries_.lower_bound(key));
    } else {
      outcome = Outcome::not_found;
    }
  }
  return request.answer(outcome);
}

void Names::namespace_finished(int nspace) {
  erase_if([&](const Entry& entry) {
    return entry.persistence == Persistence::nspace && entry.name.publisher.nspace == nspace;
  });
}

Names::Entries::iterator Names::erase(Entries::iterator entry) {
  bytes_ -= entry->second.name.value.size();
  return entries_.erase(entry);
}

template <class Predicate>
void Names::erase_if(const Predicate& unwanted) {
  for (auto each = entries_.begin(); each != entries_.end();) {
    each = unwanted(each->second) ? erase(each) : std::next(each);
  }
}

}  // namespace upmi::engine
