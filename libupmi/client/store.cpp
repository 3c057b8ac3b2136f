#include "libupmi/client/store.hpp"

#include "libupmi/wire/fast.hpp"
#include "plugins/common/table.hpp"

namespace upmi::client {
namespace {

using wire::value::call_mark;
using wire::value::FlatKey;

// Leaves the encoded form room within one fast-path batch.
constexpr std::size_t max_weight = wire::fast::max_batch_size / 2;
constexpr std::size_t weight_of_a_key = 256;

std::string raw_key(const Name& name, const Job& job) {
  if (wire::value::is_plain_key(name.key, job.key_max)) return std::string(name.key);
  return std::string(FlatKey(name).text());
}

Failure damaged(const Name& name) {
  return Failure(UPMI_ELAUNCHER, "the launcher returned a damaged value for ", describe(name));
}

}  // namespace

void Outbox::put(Space space, std::string_view key, std::string_view bytes) {
  std::pair label{space, std::string(key)};
  const auto old = values_.find(label);
  const std::size_t others =
      old == values_.end() ? weight_ + weight_of_a_key : weight_ - old->second.size();
  if (others + bytes.size() > max_weight) {
    throw Failure(UPMI_ERANGE, "a rank may put ", max_weight >> 20,
                  " MiB between two barriers; call a barrier first");
  }
  values_.insert_or_assign(std::move(label), std::string(bytes));
  weight_ = others + bytes.size();
}

void Store::exchange(const Outbox& puts, const Call& call, std::optional<std::string_view> share,
                     upmi_deadline deadline) {
  const Job& job = backend_.job();
  ++barriers_;
  // One key for all collectives keeps the server's memory flat.
  share_key_ = concat(job.hides_puts ? 0 : barriers_);

  FlatPuts flat;
  for (const auto& [label, bytes] : puts.values()) {
    encode({label.first, label.first == Space::raw ? UPMI_ANY_RANK : job.rank, label.second}, bytes,
           flat);
  }
  // A plain barrier puts nothing, which keeps it fast and the launcher's store small. The exception
  // is a launcher that would print an error when the next rank looks for the missing key.
  if (call != Call{} || job.prints_misses) {
    encode({Space::collective, job.rank, share_key_}, share.value_or(""),
           barriers_ + (share ? 0 : call_mark), call_mark + call.number(), flat);
  }

  std::vector<upmi_entry> entries;
  entries.reserve(flat.size());
  for (const auto& [key, text] : flat) {
    entries.push_back({plugins::as_text(key), plugins::as_text(text)});
  }
  backend_.exchange(entries, deadline);
}

// Looking for a next edition usually ends in a miss.
bool Store::keeps_editions() const {
  return !backend_.job().hides_puts && !backend_.job().prints_misses;
}

void Store::encode(const Name& name, std::string_view bytes, FlatPuts& flat) {
  const Job& job = backend_.job();
  if (name.space == Space::raw && wire::value::is_plain_value(bytes, job.value_max, job.unsafe)) {
    flat.emplace_back(raw_key(name, job), bytes);
    return;
  }
  encode(name, bytes, barriers_, job.hides_puts ? 0 : barriers_, flat);
}

void Store::encode(const Name& name, std::string_view bytes, std::uint32_t stamp, std::uint32_t set,
                   FlatPuts& flat) {
  const Job& job = backend_.job();
  std::vector<std::string> pieces = wire::value::encode(bytes, stamp, set, job.value_max);
  for (std::uint32_t piece = 1; piece < pieces.size(); ++piece) {
    flat.emplace_back(FlatKey(name, set, piece).text(), std::move(pieces[piece]));
  }
  // The head goes last, so that whoever sees it finds the pieces too.
  const std::uint32_t edition =
      name.space == Space::rank && keeps_editions() ? next_edition_[std::string(name.key)]++ : 0;
  flat.emplace_back(name.space == Space::raw ? raw_key(name, job) : FlatKey(name, edition).text(),
                    std::move(pieces[0]));
}

std::optional<Store::Found> Store::find(const Name& name, upmi_deadline deadline) {
  if (name.space == Space::raw) return find_raw(name, deadline);
  if (barriers_ == 0) return std::nullopt;
  return keeps_editions() ? find_latest_edition(name, deadline) : find_edition(name, 0, deadline);
}

Store::Share Store::find_share(int owner, upmi_deadline deadline) {
  const auto found = find_edition({Space::collective, owner, share_key_}, 0, deadline);
  // A rank that put nothing for this barrier has called a plain barrier.
  if (!found || found->head.stamp % call_mark != barriers_) return {};
  const bool has_value = found->head.stamp < call_mark;
  return {Call::numbered(found->head.set % call_mark), has_value ? found : std::nullopt};
}

std::optional<Store::Found> Store::find_raw(const Name& name, upmi_deadline deadline) {
  const auto text = backend_.get(UPMI_ANY_RANK, raw_key(name, backend_.job()), deadline);
  if (!text) return std::nullopt;
  if (const auto head = wire::value::parse_head(*text)) return Found{name, *head};
  return Found{name, {.size = text->size(), .text = *text}, true};
}

std::optional<Store::Found> Store::find_edition(const Name& name, std::uint32_t edition,
                                                upmi_deadline deadline) {
  const auto text = backend_.get(name.owner, FlatKey(name, edition).text(), deadline);
  if (!text) return std::nullopt;
  const auto head = wire::value::parse_head(*text);
  if (!head) throw damaged(name);
  return Found{name, *head};
}

std::optional<Store::Found> Store::find_latest_edition(const Name& name, upmi_deadline deadline) {
  const std::pair label{name.owner, std::string(name.key)};
  const auto seen = latest_edition_seen_.find(label);
  std::optional<Found> latest;
  for (std::uint32_t edition = seen == latest_edition_seen_.end() ? 0 : seen->second;; ++edition) {
    const auto next = find_edition(name, edition, deadline);
    if (!next || next->head.stamp > barriers_) return latest;
    latest = next;
    if (edition > 0) latest_edition_seen_[label] = edition;
    if (latest->head.stamp == barriers_) return latest;
    latest->head.text = held_text_.assign(latest->head.text);
  }
}

void Store::copy(const Found& found, char* out, upmi_deadline deadline) {
  if (found.is_plain) {
    found.head.text.copy(out, found.head.size);
    return;
  }
  std::span<char> missing(out, found.head.size);
  if (!wire::value::decode(found.head.text, missing)) throw damaged(found.name);
  for (std::uint32_t piece = 1; !missing.empty(); ++piece) {
    const FlatKey key(found.name, found.head.set, piece);
    const auto text = backend_.get(found.name.owner, key.text(), deadline);
    if (!text || !wire::value::decode(*text, missing)) throw damaged(found.name);
  }
}

std::string describe(const Name& name) {
  if (name.space == Space::raw) return concat("raw key ", quote(name.key));
  if (name.space == Space::collective) return concat("the share of rank ", name.owner);
  return concat("key ", quote(name.key), " of rank ", name.owner);
}

}  // namespace upmi::client
