// The ranks that have yet to start on this host: the job's own, and then those of each spawn.
#pragma once

#include <functional>
#include <list>
#include <optional>
#include <span>

#include "server/pmix/gate.hpp"
#include "server/supervisor/bindings.hpp"
#include "server/supervisor/linux_platform.hpp"
#include "server/supervisor/rank_launcher.hpp"
#include "server/supervisor/rank_sockets.hpp"

namespace upmi::supervisor {

// It also has what is set up for a host's first rank: the launcher, and the gate for PMIx.
class StartQueue final : pmix::Owner {
 public:
  struct Setup {
    io::Loop& loop;
    const Job& job;
    engine::Engine& engine;
    LinuxPlatform& platform;
    RankSockets& sockets;
    output::PatternFacts facts;
    std::function<void(std::span<StartedRank>)> on_started;
    std::function<void()> on_gate_ready;
    std::function<void(const RankId&, output::Stream, std::string_view)> print;
    std::function<void(std::string_view)> say;
  };

  explicit StartQueue(Setup setup) : setup_(std::move(setup)) {}

  // Throws StartError and other runtime errors.
  void add(int nspace, RankInputs inputs = {});
  void remove(int nspace);
  void forget(int nspace);

  // The namespace that start_some() will work on.
  std::optional<int> next() const;
  // Starts a few more, so that the loop stays awake. Returns the path of a file that they wait for,
  // if there is one. Throws like add().
  std::optional<std::string> start_some();

  pmix::Gate* gate() const { return gate_.get(); }
  bool any_here() const { return launcher_.has_value(); }

 private:
  std::vector<std::optional<process::Command>> prepare_commands(const engine::Namespace& nspace);
  void open_gate();
  void start_libpmix_early(const LocalNamespace& local);

  std::vector<std::vector<int>> cpus_of(int nspace) const override;
  bool is_oversubscribed() const override;
  bool can_serve(const std::string& library) const override;
  void clean(process::Environment& variables) const override;
  void print(const RankId& rank, bool to_stdout, std::string_view text) override;
  void say(std::string_view text) override { setup_.say(text); }

  Setup setup_;
  Bindings bindings_{setup_.engine};
  std::optional<RankLauncher> launcher_;
  std::unique_ptr<pmix::Gate> gate_;
  std::list<LocalNamespace> waiting_;
  std::string name_for_mpich_;
  int batch_ = 16;
};

}  // namespace upmi::supervisor
