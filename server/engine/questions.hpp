// What one rank can ask of the whole job, and the answer. The judge serves these.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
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

  auto fields() { return std::tie(key, value, packed, publisher); }
};

enum class Persistence : std::uint8_t { job, nspace, first_read, last = first_read };

struct Publish {
  std::vector<Name> names;
  Persistence persistence = Persistence::job;
  // Open MPI's own launcher takes a key twice, and ranks that connect to one port at the same time
  // rely on that. The oldest is found first.
  bool may_repeat = false;
  auto fields() { return std::tie(names, persistence, may_repeat); }
};

struct Lookup {
  std::vector<std::string> keys;
  std::size_t awaited = 0;  // The answer waits until that many have been published.
  auto fields() { return std::tie(keys, awaited); }
};

struct Unpublish {
  std::vector<std::string> keys;  // None: all that the asker has published.
  auto fields() { return std::tie(keys); }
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

  auto fields() {
    return std::tie(programs, unheeded, fails_only_at_root, parents_kvsname, pmix_generation,
                    initial_keys, awaited);
  }
};

// Is answered once the owner has committed its data to PMIx.
struct Read {
  RankId owner;
  std::uint32_t generation = 0;
  bool with_data = false;          // Otherwise the asker's libpmix has it by then, or asks for it.
  std::uint32_t commits_seen = 0;  // The asker has had these, and they lacked its key.
  auto fields() { return std::tie(owner, generation, with_data, commits_seen); }
};

// The asker of the lookup with this ticket has left.
struct Withdraw {
  auto fields() { return std::tie(); }
};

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
  auto fields() { return std::tie(timeout, polls); }
};

enum class Outcome : std::uint8_t {
  done,
  not_found,
  taken,  // The name is published already.
  refused,
  timed_out,
  deserted,  // The owner has left without committing.
  last = deserted,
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

  auto fields() { return std::tie(host, ticket, outcome, text, names, nspace, commits); }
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

  auto fields() { return std::tie(host, ticket, asker, question, patience); }
};

}  // namespace upmi::engine
