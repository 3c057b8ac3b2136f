// Whole values, kept in a backend's flat store of short texts (libupmi/wire/value.hpp).
//
// Servers differ: some show a put at once, and Hydra 4 may answer for a replaced key with any of
// its values. So unless the backend hides puts, no flat key is put twice: a replacement is the
// key's next edition, and readers skip what a barrier that they have not passed will publish.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "libupmi/client/backend.hpp"
#include "libupmi/wire/value.hpp"

namespace upmi::client {

using wire::value::Name;
using wire::value::Space;

// Which collective a rank has called, so that ranks that disagree can say how.
struct Call {
  enum class Kind : std::uint8_t { barrier, allgather, locality, broadcast };

  Kind kind = Kind::barrier;
  int root = 0;
  // The rank's first upmi_get_locality came just before, and needed no barrier. Under another
  // launcher it would have needed one, so it counts as a collective everywhere.
  bool after_locality = false;

  bool operator==(const Call&) const = default;

  // As libupmi/wire/value.hpp has it.
  std::uint32_t number() const {
    return static_cast<std::uint32_t>(root) << 3 | static_cast<std::uint32_t>(kind) << 1 |
           (after_locality ? 1U : 0U);
  }
  static Call numbered(std::uint32_t number) {
    return {static_cast<Kind>(number >> 1 & 3), static_cast<int>(number >> 3), (number & 1) != 0};
  }

  std::string text() const {
    constexpr const char* names[] = {"barrier", "allgather", "locality", "broadcast from rank "};
    return concat(after_locality ? "locality and then " : "", names[static_cast<int>(kind)],
                  kind == Kind::broadcast ? concat(root) : "");
  }
};

// This rank's puts since its last barrier.
class Outbox {
 public:
  // A later put of a key replaces an earlier one.
  void put(Space space, std::string_view key, std::string_view bytes);

  const auto& values() const { return values_; }

 private:
  std::map<std::pair<Space, std::string>, std::string> values_;
  std::size_t weight_ = 0;
};

// Borrows the backend, and counts its barriers. Only a Session calls it, one call at a time.
class Store {
 public:
  // A value whose head has been fetched. It holds until the store's next call.
  struct Found {
    Name name;
    wire::value::Head head;
    bool is_plain = false;
  };

  // What a rank brought to the last barrier.
  struct Share {
    Call call;
    std::optional<Found> value;
  };

  explicit Store(Backend& backend) : backend_(backend) {}

  std::uint32_t barriers() const { return barriers_; }

  // Runs the next barrier. It publishes the puts, and this rank's call and share of a collective.
  void exchange(const Outbox& puts, const Call& call, std::optional<std::string_view> share,
                upmi_deadline deadline);

  std::optional<Found> find(const Name& name, upmi_deadline deadline);

  Share find_share(int owner, upmi_deadline deadline);

  // Fetches the rest; `out` has room for `found.head.size` bytes.
  void copy(const Found& found, char* out, upmi_deadline deadline);

 private:
  using FlatPuts = std::vector<std::pair<std::string, std::string>>;

  bool keeps_editions() const;
  void encode(const Name& name, std::string_view bytes, FlatPuts& flat);
  void encode(const Name& name, std::string_view bytes, std::uint32_t stamp, std::uint32_t set,
              FlatPuts& flat);
  std::optional<Found> find_raw(const Name& name, upmi_deadline deadline);
  std::optional<Found> find_edition(const Name& name, std::uint32_t edition,
                                    upmi_deadline deadline);
  std::optional<Found> find_latest_edition(const Name& name, upmi_deadline deadline);

  Backend& backend_;
  std::uint32_t barriers_ = 0;
  std::string share_key_;
  std::map<std::string, std::uint32_t> next_edition_;
  std::map<std::pair<int, std::string>, std::uint32_t> latest_edition_seen_;
  std::string held_text_;
};

// For messages: `key "card" of rank 3`.
std::string describe(const Name& name);

}  // namespace upmi::client
