// libpmix's replies to gets of a neighbour's data. Each rank of Open MPI asks the same of every
// other on its host, so Reads answers all but the first from here.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>

namespace upmi::pmix {

// A question is all of a get's bytes, so only an identical get finds a reply.
class KnownReplies {
 public:
  // A question on its way to libpmix.
  struct Pending {
    std::string question;
    std::uint64_t commits = 0;
  };

  // Returns null if the reply is not known.
  const std::string* find(const std::string& question) const {
    const auto found = replies_.find(question);
    return found == replies_.end() ? nullptr : &found->second;
  }

  Pending asked(std::string question) const { return {std::move(question), commits_}; }

  // If a commit has come since the question, the reply may be stale, and is not kept.
  void keep(Pending pending, std::string_view reply) {
    constexpr std::size_t most_bytes = std::size_t{1} << 20;
    if (pending.commits != commits_ || bytes_ + reply.size() > most_bytes) return;
    bytes_ += pending.question.size() + reply.size();
    replies_.emplace(std::move(pending.question), reply);
  }

  // Call before the rank learns that its commit is stored.
  void note_commit() {
    ++commits_;
    bytes_ = 0;
    replies_.clear();
  }

 private:
  std::unordered_map<std::string, std::string> replies_;
  std::uint64_t commits_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace upmi::pmix
