// Answers a stack query for all ranks of one host.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/engine/actions.hpp"
#include "server/look/process_sampler.hpp"
#include "server/look/unwinder.hpp"

namespace upmi::look {

// Owns the Unwinder, and a ProcessSampler and a CallTimer for each rank. Only StackSampler's thread
// calls it. A call blocks, but only until the engine's limit for that order.
class HostSampler {
 public:
  HostSampler(std::string host_name, std::atomic<int>& unwinder_pid)
      : host_(std::move(host_name)), unwinder_(unwinder_pid) {}

  // After a failure, these return a report in which every rank is silent, or frames without lines.
  engine::StackReport carry_out(const engine::SampleStacks& order, Instant asked_at);
  engine::FindLines carry_out(engine::FindLines order, Instant asked_at);

  // On a crowded host, a sample leaves the ranks stopped. Call this once its report is on its way.
  void resume_ranks();
  // Frees the memory of upmi-stacks, which starts again when it is needed.
  void stop_unwinder() { unwinder_.stop(); }

 private:
  struct Rank;
  using Ranks = std::vector<std::shared_ptr<Rank>>;

  // The steps of one query, in order.
  Ranks select_ranks(const engine::SampleStacks& order);
  void take_stacks(Ranks& ranks, const ProcessSampler::Options& options, Instant deadline,
                   void (Rank::*first_capture)(const ProcessSampler::Options&));
  engine::CallTimes time_calls(Ranks& ranks, const engine::StackQuery& query, Instant deadline);
  Whereabouts list_places(const Ranks& ranks, const engine::StackQuery& query, Instant deadline);

  // What keeps the calls of every rank on this host from being timed.
  std::optional<engine::CallTimes::Obstacle> lasting_obstacle() const;

  // Runs `work` for all ranks in parallel. Those for which it is stuck or fails are abandoned, and
  // removed from `ranks`.
  void for_each(Ranks& ranks, std::function<void(Rank&)> work, Instant deadline);
  std::string name_of(const Rank& rank) const;

  std::string host_;
  Unwinder unwinder_;
  std::map<RankId, std::shared_ptr<Rank>> ranks_;
  // The thread that is stuck on such a rank owns it. No other samples the rank until that one ends.
  std::map<RankId, std::weak_ptr<Rank>> abandoned_;
  Instant leave_untraced_until_{};
};

}  // namespace upmi::look
