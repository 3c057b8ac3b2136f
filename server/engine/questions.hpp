// What one rank can ask of the whole job, and the answer. The judge serves these.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "server/job/barrier.hpp"
#include "server/job/spec.hpp"

namespace upmi::engine {

struct Name {
  std::string key;
  std::string value;
  bool packed = false;  // The value is in libpmix's packing. Otherwise it is text.
  RankId publisher;
};

enum class Persistence : std::uint8_t { job, nspace, first_read, last = first_read };

struct Publish {
  std::vector<Name> names;
  Persistence persistence = Persistence::job;
  // Open MPI's own launcher takes a key twice, and ranks that connect to one port at the same time
  // rely on that. The oldest is found first.
  bool may_repeat = false;
};

struct Lookup {
  std::vector<std::string> keys;
  std::size_t awaited = 0;  // The answer waits until that many have been published.
};

struct Unpublish {
  std::vector<std::string> keys;  // None: all that the asker has published.
};

struct Spawn {
  std::vector<Program> programs;
  std::vector<std::string> unheeded;  // Info keys that will have no effect.
  bool fails_only_at_root = false;    // The asker's MPI does not tell its peers of a failure.
  // As in NamespacePlan.
  std::string parents_kvsname;
  std::uint32_t pmix_generation = 0;
  std::string initial_keys;
  bool awaited = false;
};

// Is answered once the owner has committed its data to PMIx.
struct Read {
  RankId owner;
  std::uint32_t generation = 0;
  bool with_data = false;          // Otherwise the asker's libpmix has it by then, or asks for it.
  std::uint32_t commits_seen = 0;  // The asker has had these, and they lacked its key.
};

// The asker of the lookup with this ticket has left.
struct Withdraw {};

using Question = std::variant<Publish, Lookup, Unpublish, Spawn, Read, Withdraw>;

// How long a question that waits may do so.
struct Patience {
  std::optional<Duration> timeout;
  // The asker reckons with a failure, so a wait that cannot succeed does not end the job.
  bool polls = false;

  // MPI_Comm_accept has a timeout too, of ten minutes, and nobody means to sit that out.
  static Patience of(std::optional<Duration> timeout) {
    return {timeout, timeout && *timeout <= std::chrono::minutes{1}};
  }
};

enum class Outcome : std::uint8_t {
  done,
  not_found,
  taken,  // The name is published already.
  refused,
  timed_out,
  deserted,     // The owner has left without committing.
  member_died,  // Of a barrier, under ULFM.
  last = member_died,
};

// Goes down to one host. That of a Read first goes up from the owner's.
struct Answer {
  int host = 0;
  std::uint64_t ticket = 0;
  Outcome outcome = Outcome::done;
  std::string text;  // Why it was refused, or the data that was read.
  std::vector<Name> names;
  int nspace = 0;             // The one that was spawned.
  std::uint32_t commits = 0;  // How many the rank that was read has made.
};

struct Request {
  int host = 0;
  std::uint64_t ticket = 0;
  RankId asker;
  Question question;
  Patience patience;

  Answer answer(Outcome outcome, std::string text = {}) const {
    return {host, ticket, outcome, std::move(text)};
  }
  // What the asker waits in, if its question is one that waits for another rank.
  std::optional<BarrierId> wait() const {
    BarrierId wait{asker.nspace, Protocol::pmix};
    if (const auto* read = std::get_if<Read>(&question)) {
      wait.kind = WaitKind::read;
      wait.generation = read->generation;
      wait.members.add(read->owner);
      return wait;
    }
    const auto* lookup = std::get_if<Lookup>(&question);
    if (lookup == nullptr || lookup->awaited == 0 || lookup->keys.empty()) return std::nullopt;
    wait.kind = WaitKind::lookup;
    wait.name = lookup->keys.front();
    return wait;
  }
};

}  // namespace upmi::engine
